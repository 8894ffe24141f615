"""Prints the frameworks that `import truespan` and `configure()` import, as JSON."""

import json
import os
import sys


def main(endpoint):
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = endpoint
    import truespan

    truespan.configure()
    imported = set(sys.modules)
    from truespan.runtime.registry import INTEGRATIONS

    frameworks = {"langchain", "langgraph", "openai", *(each.module for each in INTEGRATIONS.values())}
    print(json.dumps(sorted(imported & frameworks)))


if __name__ == "__main__":
    main(*sys.argv[1:])
