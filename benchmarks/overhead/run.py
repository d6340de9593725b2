"""Measures agent frameworks against a scripted model server on loopback, and prints Markdown tables.

A contender is ADAPTER[:VARIANT], where adapters/ADAPTER.py runs in a virtual environment of its own.
Each sample is a fresh process, rounds interleave the contenders, and tables give medians.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tables import PEERS, TARGETS, Figures, Results, target_table, workload_table
from venvs import CHECKOUT, python_for

HERE = Path(__file__).resolve().parent
LIMIT_S = 150
ONCE_ABOVE_S = 15
OURS = ["regnexe", "regnexe:sqlite"]
SUITES = {
    "peers": {
        **{workload: [*OURS, *PEERS] for workload in TARGETS},
        # regnexe-py stops at 11 tool calls in a row, and needs a minute or more for 500 runs.
        **{workload: [*OURS, "agno", "openai_agents", "pydantic_ai"] for workload in ("steps100", "conc500")},
        "tools1000": [*OURS, *PEERS, "pydantic_ai:deferred"],
    },
    "scale": {
        **{workload: ["regnexe", "floor"] for workload in ("steps10", "steps100", "steps1000")},
        **{workload: ["regnexe"] for workload in ("tools1000", "tools10000", "distinct1000", "distinct10000")},
        **{workload: ["regnexe"] for workload in ("conc500", "conc5000", "runs50000")},
    },
}


def sample(contender: str, workload: str, pythons: dict[str, Path], port: str) -> Figures:
    adapter, _, variant = contender.partition(":")
    env = {"PATH": os.defpath, "BENCH_VARIANT": variant}  # No keys, proxies or tracing settings get through.
    command = [str(pythons[adapter]), str(HERE / "worker.py"), adapter, workload, port, str(time.time())]
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, timeout=LIMIT_S)
        except subprocess.TimeoutExpired:
            return {"note": f"FAILED: over {LIMIT_S} s"}
    if done.returncode:
        return {"note": f"FAILED ({done.returncode}): {done.stderr.strip()[-300:]!r}"}
    return dict(json.loads(done.stdout.splitlines()[-1]))


def measure(workload: str, contenders: list[str], rounds: int, pythons: dict[str, Path], port: str) -> Results:
    results: Results = {contender: [] for contender in contenders}
    slow = set()
    for contender in contenders * rounds:
        if contender not in slow:
            start = time.monotonic()
            results[contender].append(sample(contender, workload, pythons, port))
            if time.monotonic() - start > ONCE_ABOVE_S:
                slow.add(contender)
    return results


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SUITES, action="append", help="default: all")
    parser.add_argument("--workloads", nargs="+", help="in place of the suite's")
    parser.add_argument("--contenders", nargs="+", help="in place of the suite's")
    parser.add_argument("--rounds", type=int, default=3, help=f"a sample over {ONCE_ABOVE_S} s is not repeated")
    parser.add_argument("--venvs", type=Path, default=CHECKOUT / ".venvs", help="where the environments are kept")
    return parser.parse_args()


def run_suite(suite: dict[str, list[str]], args: argparse.Namespace, port: str) -> None:
    plan = {name: args.contenders or suite.get(name, OURS) for name in args.workloads or suite}
    adapters = {contender.partition(":")[0] for contenders in plan.values() for contender in contenders}
    pythons = {adapter: python_for(adapter, args.venvs) for adapter in adapters}
    report = {}
    for workload, contenders in plan.items():
        report[workload] = measure(workload, contenders, args.rounds, pythons, port)
        print(workload_table(workload, report[workload]), flush=True)
    print(target_table(report), flush=True)


def main() -> None:
    args = arguments()
    with subprocess.Popen([sys.executable, str(HERE / "model_server.py")], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            port = server.stdout.readline().strip()
            for suite in args.suite or (["peers"] if args.workloads else SUITES):
                run_suite(SUITES[suite], args, port)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
