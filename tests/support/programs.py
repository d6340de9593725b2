"""Where `.ci/run` installs what the tests need from outside Python."""

import os
from pathlib import Path

PROGRAMS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "regnexe-tests/programs")
NODE_MODULES = PROGRAMS / "node/node_modules"
