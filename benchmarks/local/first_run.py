"""Time `make run` in a fresh clone with empty caches, and then a later goal: python benchmarks/local/first_run.py"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
LATER_GOALS = ["What time is it in Tokyo?", "How many words are in LICENSE?", "How many lines are in Makefile?"]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        env = {name: value for name, value in os.environ.items() if not name.startswith("REGNEXE_")}
        env |= {"HF_HOME": f"{scratch}/hub", "PIP_CACHE_DIR": f"{scratch}/pip", "REGNEXE_HOME": f"{scratch}/home"}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        clone = Path(scratch, "clone")
        subprocess.run(["git", "clone", "--quiet", CHECKOUT, clone], check=True)
        seconds = []
        for options in ([], *([f"GOAL={goal}"] for goal in LATER_GOALS)):
            started = time.perf_counter()
            subprocess.run(["make", "run", *options], cwd=clone, env=env, check=True)
            seconds.append(time.perf_counter() - started)
    # The steps of `make run` follow one another, so its peak is that of the largest process.
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"From a fresh clone to the first answer: {seconds[0]:.0f} s")
    print(f"A later goal with one tool: {', '.join(f'{each:.0f} s' for each in seconds[1:])}")
    print(f"Peak memory, conversion included: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
