"""How much longer a warm `regnexe list` takes with 200 plugin packages than with none.

Run: python benchmarks/catalogue.py
"""

import os
import subprocess
import sys
import tempfile
import time
from hashlib import sha256
from pathlib import Path
from statistics import median

PACKAGES, ROUNDS, TARGET = 200, 7, 1.5
HEAD = """
import os
from regnexe_core import agent_tool, plugin

open(os.environ["IMPORT_LOG"], "a").write("{name}\\n")

@plugin("{name}")
class Plugin:
"""
TOOL = """
    @agent_tool("Look up the records of a customer, newest first.")
    def {tool}(self, customer: str, limit: int = 10) -> str:
        return customer
"""


def install(site: Path, name: str) -> None:
    source = HEAD.format(name=name) + "".join(TOOL.format(tool=tool) for tool in ("orders", "invoices", "returns"))
    info = site / f"{name}-1.0.dist-info"
    info.mkdir(parents=True)
    (site / f"{name}.py").write_text(source)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[regnexe.plugins]\n{name} = {name}:Plugin\n")
    (info / "RECORD").write_text(f"{name}.py,sha256={sha256(source.encode()).hexdigest()},{len(source)}\n")


def list_plugins(site: Path) -> tuple[float, int, int]:
    """Seconds taken, plugins imported and tools shown."""
    log = site.parent / "imports"
    log.write_text("")
    settings = {"PYTHONPATH": str(site), "REGNEXE_HOME": f"{site}-home", "IMPORT_LOG": str(log)}
    command = [sys.executable, "-m", "regnexe_core", "list"]
    start = time.perf_counter()
    shown = subprocess.check_output(command, env=os.environ | settings, cwd=site.parent, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start, len(log.read_text().split()), shown.count(b".orders")


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        empty, full = Path(folder, "empty"), Path(folder, "full")
        for number in range(PACKAGES):
            install(full, f"acme{number:03}")
        list_plugins(empty)
        cold = list_plugins(full)
        rounds = [(list_plugins(empty), list_plugins(full)) for _ in range(ROUNDS)]
    none, warm = (median(each[side][0] for each in rounds) for side in (0, 1))
    imported, shown = max(each[1][1] for each in rounds), min(each[1][2] for each in rounds)
    print(f"no packages: {none:.2f} s")
    print(f"{PACKAGES} packages, cold: {cold[0]:.2f} s, {cold[1]} imported")
    print(f"{PACKAGES} packages, warm: {warm:.2f} s, {imported} imported, {shown} listed, {warm / none:.2f} times")
    return int(imported > 0 or shown != PACKAGES or warm / none > TARGET)


if __name__ == "__main__":
    sys.exit(main())
