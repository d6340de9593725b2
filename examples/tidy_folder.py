"""Sort a messy folder into `src` and `config` with the built-in plugins. You are asked about each change.

REGNEXE_MODEL=deepseek:deepseek-flash python examples/tidy_folder.py [FOLDER]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from regnexe_core import Approval, ConsoleEventListener, Decision, RegnexeAgentBuilder, RegnexeError
from regnexe_plugins import builtin_plugins

GOAL = """Sort this folder: source code goes into src/ and configuration into config/, and all else stays where it is.
Make a plan of three steps: look at what is there, have a sub-agent move the files, and check the result.
Then tell me what was moved."""

MESS = {
    "main.py": "print('Hello')\n",
    "Report Final (2).py": "TOTAL = 42\n",
    "old stuff/helpers.js": "export const double = (n) => 2 * n;\n",
    "old stuff/database.ini": "[database]\nport = 5432\n",
    "settings.YAML": "debug: true\n",
    "notes.txt": "Tidy this folder one day.\n",
}


def make_a_mess() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="messy-"))
    for name, text in MESS.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


def ask(approval: Approval) -> Decision:
    print(f"Allow {approval.capability_id} {approval.arguments!r}? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() in ("y", "yes"):
        return approval.approve()
    return approval.reject("The user said no. Leave that as it is.")


def tidy(folder: Path) -> str:
    builder = (
        RegnexeAgentBuilder()
        .with_name("Tidy")
        .with_description("Sorts a project's files into folders. It never deletes a file or changes its content.")
        .with_plugin(*builtin_plugins(root=folder))
        .with_event_listener(ConsoleEventListener())
    )
    with builder.build() as agent:
        session = agent.create_session()
        result = session.invoke(GOAL)
        while result.status == "interrupted":
            result = session.resume([ask(approval) for approval in result.pending])
    return result.raise_for_status().final_text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Sort a folder into src and config.")
    parser.add_argument("folder", nargs="?", type=Path, help="by default, a new one with a few sample files")
    folder = parser.parse_args().folder or make_a_mess()
    print(f"Tidying {folder}", file=sys.stderr)
    try:
        print(tidy(folder))
    except RegnexeError as error:
        sys.exit(str(error))
