import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.command_line import execute, regnexe, succeeded

PROGRAM = """
import sys
from regnexe_core import RegnexeAgentBuilder
from regnexe_core.testing import ScriptedModel
with RegnexeAgentBuilder().with_entry_points().with_model(ScriptedModel(["Hi \\ud83d"])).build() as agent:
    print(agent.invoke("secret").status, bool(sys.modules.get("opentelemetry")))
"""


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.received.extend(ExportTraceServiceRequest.FromString(body).resource_spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received = []
        url = f"http://127.0.0.1:{server.server_port}/v1/traces"
        server.env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": url, "no_proxy": "127.0.0.1"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def run(collector, before="", **env):
    return execute(sys.executable, "-c", before + PROGRAM, env=collector.env | env)


def test_nothing_is_imported_or_sent_by_default(collector):
    assert succeeded(run(collector, REGNEXE_OTEL="")).split() == ["completed", "False"]
    assert not collector.received


@pytest.mark.parametrize("content", ["0", "1"])
def test_the_variable_sends_spans_to_the_collector(collector, content):
    succeeded(run(collector, REGNEXE_OTEL="1", REGNEXE_OTEL_CONTENT=content))
    names = [span.name for each in collector.received for scope in each.scope_spans for span in scope.spans]
    assert names == ["chat scripted", "invoke_agent"]
    assert ("secret" in str(collector.received)) == (content == "1")


def test_without_the_extra_it_says_how_to_install_it(collector):
    process = run(collector, "import sys; sys.modules['opentelemetry'] = None", REGNEXE_OTEL="1")
    assert "[otel]" in process.stderr
    assert "completed" in succeeded(process)


def test_a_protocol_that_is_not_set_up_is_named(collector):
    process = run(collector, REGNEXE_OTEL="1", OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
    assert "OTEL_EXPORTER_OTLP_PROTOCOL is 'grpc'" in process.stderr
    assert not collector.received


def test_the_protocol_for_traces_wins_over_the_general_one(collector):
    protocols = {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}
    succeeded(run(collector, REGNEXE_OTEL="1", **protocols))
    assert collector.received


def test_the_command_line_is_traced(collector, tmp_path):
    (tmp_path / "clock.py").write_text(
        'from regnexe_core import tool\n\n@tool("Time.")\ndef now() -> str:\n    return "noon"\n'
    )
    env = collector.env | {"REGNEXE_OTEL": "1", "REGNEXE_HOME": str(tmp_path), "OTEL_SERVICE_NAME": "desk"}
    succeeded(regnexe("call", "now", "{}", "-p", "clock.py", env=env, cwd=tmp_path))
    (sent,) = collector.received
    assert [span.name for span in sent.scope_spans[0].spans] == ["execute_tool now"]
    assert {each.key: each.value.string_value for each in sent.resource.attributes}["service.name"] == "desk"
