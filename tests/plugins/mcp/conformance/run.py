"""Runs the MCP conformance suite against our client and our server, on both revisions of the protocol.

Run it in a network namespace of its own, as `.ci/run` does. `conformance` must be on PATH. An argument, "client" or
"server", runs only that side.
"""

import shlex
import socket
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).parent.absolute()
REVISIONS = ("2025-11-25", "2026-07-28")
SECONDS = 600


def suite(side, revision, folder, *arguments):
    """Run the scenarios that a revision requires, and return whether just the expected ones failed."""
    expected = ["--expected-failures", HERE / f"expected-failures-{revision}.yaml"]
    command = ["conformance", side, "--requirements", revision, *expected, *arguments]
    run = subprocess.run(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=SECONDS
    )
    summary = run.stdout[run.stdout.rfind("\n", 0, run.stdout.rfind("SUMMARY")) :]
    print(f"\n# The {side} on {revision}\n{run.stdout if run.returncode else summary}", flush=True)
    return run.returncode == 0


def check_client(revision):
    with tempfile.TemporaryDirectory() as folder:
        # The suite starts all scenarios at once. The lock makes them take turns, since some measure time.
        command = shlex.join(["flock", f"{folder}/lock", sys.executable, str(HERE / "client.py")])
        return suite("client", revision, folder, "--command", command, "--timeout", str(SECONDS * 1000))


def check_server(revision):
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        command = [sys.executable, HERE / "server.py", str(listener.fileno())]
        with subprocess.Popen(command, cwd=folder, pass_fds=[listener.fileno()]) as server:
            listener.close()
            try:
                with suppress(urllib.error.HTTPError):  # Any answer shows that it has started.
                    urllib.request.urlopen(url, timeout=60)
                return suite("server", revision, folder, "--url", url)
            finally:
                server.terminate()


if __name__ == "__main__":
    checks = {"server": check_server, "client": check_client}
    with ThreadPoolExecutor(len(REVISIONS)) as pool:
        passed = [each for side in sys.argv[1:] or checks for each in pool.map(checks[side], REVISIONS)]
    sys.exit(0 if all(passed) else 1)
