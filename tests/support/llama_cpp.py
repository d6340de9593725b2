"""A real llama.cpp server on loopback, running a small model that our own converter wrote."""

import os
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from regnexe_plugins.local.weights import locate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = Path(__file__).with_name("llama_cpp_tools.jinja")
START_SECONDS = 60


@dataclass(frozen=True)
class Server:
    url: str
    key: str


@contextmanager
def llama_server(log):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Server(f"http://127.0.0.1:{port}", secrets.token_hex())
    command = ["llama-server", "--model", locate(MODEL), "--jinja", "--chat-template-file", TEMPLATE]
    command += ["--host", "127.0.0.1", "--port", str(port), "--api-key", server.key, "--no-webui", "--offline"]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", "2048"]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, env=one_thread) as process:
        try:
            if not _becomes_healthy(server, process):
                raise RuntimeError(f"llama-server did not start:\n{log.read_text(errors='replace')[-2000:]}")
            yield server
        finally:
            process.kill()


def _becomes_healthy(server, process):
    deadline = time.monotonic() + START_SECONDS
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(f"{server.url}/health").is_success:
                    return True
            time.sleep(0.1)
    return False
