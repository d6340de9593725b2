"""One virtual environment for each contender, with compiled bytecode and no extras. Needs uv."""

import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
REQUIREMENTS = {
    "regnexe": ["--reinstall-package", "regnexe", str(CHECKOUT)],
    "agno": ["agno==3.1.10", "openai==3.76.1"],
    "openai_agents": ["openai-agents==0.28.0"],
    "pydantic_ai": ["pydantic-ai-slim[openai]==2.82.0"],
    "regnexe_py": ["regnexe-py==0.1.2"],
    "floor": ["httpx==0.28.1"],
}


def python_for(adapter: str, venvs: Path) -> Path:
    """Makes the environment, or brings it up to date."""
    uv = [shutil.which("uv") or str(Path(sys.executable).with_name("uv")), "--quiet"]
    python = venvs.resolve() / adapter / "bin" / "python"
    if not python.exists():
        subprocess.run([*uv, "venv", "-p", sys.executable, venvs / adapter], check=True)
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", python, *REQUIREMENTS[adapter]], check=True)
    return python
