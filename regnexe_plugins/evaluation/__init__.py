"""Tells whether an agent got better: `regnexe eval` runs a file of cases, and these names run them under pytest."""

from regnexe_plugins.evaluation.cases import Case
from regnexe_plugins.evaluation.loading import load_cases
from regnexe_plugins.evaluation.running import aassert_case, assert_case

__all__ = ["Case", "aassert_case", "assert_case", "load_cases"]
