"""Runs this package's modules in an instrumentation's own environment."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
_NOT_INHERITED = ("OTEL_", "LANGSMITH_", "LANGCHAIN_", "LANGFUSE_", "TRACELOOP_", "TRUESPAN_")
_NOT_INHERITED += ("PYTHONDONTWRITEBYTECODE",)  # or import time would include compiling


class Worker:
    def __init__(self, name, endpoint, model=""):
        self.name = name
        self._python = subprocess.run(
            [
                "bash",
                ROOT / "scripts" / "peer-env",
                "truespan" if name == "floor" else name.partition("+")[0],
            ],
            env={**os.environ, "PYTHON": sys.executable},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout.strip()
        self._env = {key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)}
        # The default journal is kept in TMPDIR, where no other worker may find it.
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._env |= {"BENCHMARK_ENDPOINT": endpoint, "BENCHMARK_MODEL": model, "TMPDIR": self._scratch.name}

    def start(self, module, *arguments, **options):
        command = [self._python, "-m", f"{__package__}.{module}", *map(str, arguments)]
        return subprocess.Popen(command, cwd=ROOT, env=self._env, text=True, **options)

    def run(self, module, *arguments):
        """Returns the JSON that it printed, if any."""
        with self.start(module, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            output, errors = process.communicate()
        if process.returncode:
            sys.exit(f"{errors}\nThe benchmark's `{module}` part failed under {self.name}; see above.")
        return json.loads(output) if output else None
