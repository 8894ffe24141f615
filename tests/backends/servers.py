"""The real Collector, Jaeger, Prometheus, Phoenix and MLflow, each on ports of its own."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.request import Request

import yaml

from .programs import CONFIG, LOOPBACK, PATIENCE, Server, free_port, get, get_json, http, program, wait_for


def _address() -> str:
    return f"{LOOPBACK}:{free_port()}"


def _write(path: Path, config: object) -> Path:
    path.write_text(yaml.safe_dump(config))
    return path


class Collector(Server):
    """Runs collector.yaml and the named overlays as shipped, but for addresses and `changes`."""

    def __init__(
        self, folder: Path, *overlays: str, changes: Mapping[str, object] | None = None, **env: str
    ) -> None:
        otlp, telemetry_port = _address(), free_port()
        self.url = f"http://{otlp}"
        self.grpc_address = _address()
        self.span_metrics_address = _address()
        self.telemetry_address = f"{LOOPBACK}:{telemetry_port}"
        settings: dict[str, object] = {
            "receivers::otlp::protocols::http::endpoint": otlp,
            "receivers::otlp::protocols::grpc::endpoint": self.grpc_address,
            **(changes or {}),
        }
        if "span-metrics.yaml" in overlays:
            settings["exporters::prometheus::endpoint"] = self.span_metrics_address
        files = [CONFIG / name for name in ("collector.yaml", *overlays)]
        files.append(_write(folder / "changes.yaml", settings))
        super().__init__(
            folder,
            [program("otelcol"), *(f"--config={file}" for file in files)],
            f"{self.url}/v1/traces",
            {
                "COLLECTOR_HOST": LOOPBACK,
                "COLLECTOR_TELEMETRY_PORT": str(telemetry_port),
                "COLLECTOR_QUEUE_DIR": str(folder / "queue"),
                **env,
            },
        )

    def own_metric(self, name: str) -> list[float]:
        """The series of one of the Collector's metrics about itself."""
        page = get(f"http://{self.telemetry_address}/metrics")
        return [float(value) for value in re.findall(rf"^{name}(?:{{.*}})? (\S+)$", page, re.MULTILINE)]

    def wait_for_empty_queue(self) -> None:
        wait_for(lambda: self.own_metric("otelcol_exporter_queue_size") == [0])


class Jaeger(Server):
    """The memory store and query API of Jaeger's default set-up, without its other listeners."""

    def __init__(self, folder: Path) -> None:
        otlp, query = _address(), _address()
        self.otlp_url = f"http://{otlp}"
        self.url = f"http://{query}"
        config = {
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": otlp}}}},
            "exporters": {"jaeger_storage_exporter": {"trace_storage": "memory"}},
            "extensions": {
                "jaeger_storage": {"backends": {"memory": {"memory": {"max_traces": 100_000}}}},
                "jaeger_query": {
                    "storage": {"traces": "memory"},
                    "http": {"endpoint": query},
                    "grpc": {"endpoint": _address()},
                },
            },
            "service": {
                "extensions": ["jaeger_storage", "jaeger_query"],
                "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
                "telemetry": {"metrics": {"level": "none"}},
            },
        }
        command = [program("jaeger"), "--config", _write(folder / "jaeger.yaml", config)]
        super().__init__(folder, command, f"{self.otlp_url}/v1/traces", {"OTEL_TRACES_SAMPLER": "always_off"})

    def search(self, service: str, tags: Mapping[str, str] | None = None) -> list[dict[str, Any]]:
        """Traces, from the API behind the UI's search form."""
        found = get_json(f"{self.url}/api/traces", service=service, tags=json.dumps(tags or {}), limit=10_000)
        return list(found["data"] or [])

    def spans(self, trace_id: str) -> list[dict[str, Any]]:
        """One trace's spans as OTLP JSON, from the stable API."""
        result = get_json(f"{self.url}/api/v3/traces/{trace_id}")["result"]
        return [
            span
            for group in result["resourceSpans"]
            for scope in group["scopeSpans"]
            for span in scope["spans"]
        ]


class Prometheus(Server):
    """Runs the shipped configuration and rules against the given Collectors."""

    def __init__(self, folder: Path, collectors: Sequence[Collector]) -> None:
        address = _address()
        self.url = f"http://{address}"
        config = yaml.safe_load((CONFIG / "prometheus" / "prometheus.yaml").read_text())
        config["rule_files"] = [str(CONFIG / "prometheus" / name) for name in config["rule_files"]]
        addresses = {
            "collector:8889": [collector.span_metrics_address for collector in collectors],
            "collector:8888": [collector.telemetry_address for collector in collectors],
        }
        for job in config["scrape_configs"]:
            (group,) = job["static_configs"]
            group["targets"] = [address for target in group["targets"] for address in addresses[target]]
        command = [
            program("prometheus"),
            f"--config.file={_write(folder / 'prometheus.yaml', config)}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={address}",
        ]
        super().__init__(folder, command, f"{self.url}/-/ready")
        self._targets = 2 * len(collectors)

    def start(self) -> None:
        """Returns once every target is scraped, so that a new counter's 0 is not missed."""
        super().start()
        wait_for(lambda: self.query("sum(up)") == {"": self._targets})

    def query(self, promql: str, **options: object) -> dict[str, float]:
        """Each series' value, keyed by its label values in the order of their names, joined by spaces."""
        result = get_json(f"{self.url}/api/v1/query", query=promql, **options)["data"]["result"]
        return {
            " ".join(value for _, value in sorted(series["metric"].items())): float(series["value"][1])
            for series in result
        }


# Phoenix has no setting that keeps its gRPC port off the public interfaces, so that listener is left out.
_PHOENIX_WITHOUT_GRPC = """
from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main

async def stay_closed(self): pass
assert hasattr(GrpcServer, "__aenter__")
GrpcServer.__aenter__ = stay_closed
main()
"""


class Phoenix(Server):
    def __init__(self, folder: Path) -> None:
        port = free_port()
        self.url = f"http://{LOOPBACK}:{port}"
        python = program("phoenix").resolve().with_name("python")
        env = {
            "PHOENIX_HOST": LOOPBACK,
            "PHOENIX_PORT": str(port),
            "PHOENIX_WORKING_DIR": str(folder),
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
            "PHOENIX_ENABLE_MCP_SERVER": "false",
            "PHOENIX_AGENTS_DISABLE_BASH": "true",
            "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
        }
        super().__init__(folder, [python, "-c", _PHOENIX_WITHOUT_GRPC, "serve"], f"{self.url}/healthz", env)

    def spans(self) -> list[dict[str, Any]]:
        return list(get_json(f"{self.url}/v1/projects/default/spans", limit=1000)["data"])

    def session(self, name: str) -> tuple[int, list[int]]:
        """Its number of traces, and its input and output tokens, from the API behind the Sessions page."""
        fields = "numTraces tokenUsage { prompt completion }"
        query = f"{{ session: getProjectSessionById(sessionId: {json.dumps(name)}) {{ {fields} }} }}"
        body = json.dumps({"query": query}).encode()
        request = Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with http.open(request, timeout=PATIENCE) as response:
            session = json.load(response)["data"]["session"]
        return session["numTraces"], list(session["tokenUsage"].values())


class MLflow(Server):
    """Takes spans into its default experiment."""

    HEADERS = "x-mlflow-experiment-id=0"

    def __init__(self, folder: Path) -> None:
        port = free_port()
        self.url = f"http://{LOOPBACK}:{port}"
        env = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",  # or it fetches prices from GitHub
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        command = [program("mlflow"), "server", f"--host={LOOPBACK}", f"--port={port}", "--workers=1"]
        super().__init__(folder, command, f"{self.url}/health", env)

    def kill(self) -> None:
        """The server is a child of the command, and would outlive a kill."""
        if self._process:
            self.stop()

    def traces(self) -> list[dict[str, Any]]:
        """Each trace's summary with its `spans`, oldest first."""
        found = get_json(f"{self.url}/api/2.0/mlflow/traces", experiment_ids=0, order_by="timestamp_ms")
        return [self._trace(each["request_id"]) for each in found.get("traces", [])]

    def _trace(self, trace_id: str) -> dict[str, Any]:
        trace = get_json(f"{self.url}/api/3.0/mlflow/traces/get", trace_id=trace_id, allow_partial="true")
        spans = [{**span, "attributes": _as_dict(span["attributes"])} for span in trace["trace"]["spans"]]
        return {**trace["trace"]["trace_info"], "spans": spans}


def _as_dict(pairs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {pair["key"]: _as_value(pair.get("value", {})) for pair in pairs}


def _as_value(any_value: Mapping[str, Any]) -> Any:
    """Unwraps OTLP's AnyValue, as MLflow writes it."""
    if "kvlist_value" in any_value:
        return _as_dict(any_value["kvlist_value"].get("values", []))
    if "array_value" in any_value:
        return [_as_value(each) for each in any_value["array_value"].get("values", [])]
    return next(iter(any_value.values()), None)
