"""One run. Start with `loop.py`, then read `steps/planner.py` and `steps/runner.py`.

There are four layers, and each imports only those before it: the modules here, `capabilities`, `steps`, `sessions`.
"""
