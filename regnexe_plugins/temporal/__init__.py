"""Runs on Temporal. Choose it with `with_engine("temporal://host:port/namespace")`, and start `regnexe worker`."""

from regnexe_plugins.temporal.worker import run_worker

__all__ = ["run_worker"]
