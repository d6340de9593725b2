"""A skill's text for one task, and the files that come with it."""

import os
import re
from itertools import islice
from pathlib import Path

from regnexe_core.errors import ToolError
from regnexe_core.plugins.descriptors import CapabilityDescriptor

MAX_LISTED_FILES = 100
MAX_FILE_BYTES = 10 * 2**20
_PLACEHOLDER = re.compile(r"\$ARGUMENTS(?:\[(\d{1,3})\])?|\$(\d)(?![\w]|[.,]\d)")


def with_arguments(skill: CapabilityDescriptor, task: str) -> str:
    """Plain replacement, since half of all skills hold braces."""
    text, words = skill.system_prompt, task.split()
    # `$1` is also shell and money, so it is a placeholder only where the file says that it takes arguments.
    takes_positions = "argument-hint" in skill.extras or skill.extras.get("kind") == "command"
    first = 0 if re.search(r"\$0(?![\w.,])", text) else 1  # Older files count from one.

    def value(match: re.Match[str]) -> str:
        if match[2] is None and match[1] is None:
            return task
        index = int(match[1]) if match[1] else int(match[2]) - first
        return words[index] if (match[1] or takes_positions) and 0 <= index < len(words) else match[0]

    return _PLACEHOLDER.sub(value, text)


def bundled_files(skill: CapabilityDescriptor) -> list[str]:
    found: list[str] = []
    for folder, folders, files in islice(os.walk(skill.folder), 10 * MAX_LISTED_FILES) if skill.folder else ():
        folders[:] = sorted(name for name in folders if name not in (".git", "node_modules", "__pycache__"))
        found += (Path(os.path.relpath(folder, skill.folder), name).as_posix() for name in sorted(files))
    return [name for name in found if name.lower() != "skill.md"][:MAX_LISTED_FILES]


def read_bundled(skill: CapabilityDescriptor, path: str) -> str:
    if skill.folder is None:
        raise ToolError(f"The skill {skill.capability_id!r} has no files.")
    try:
        root = Path(skill.folder).resolve()
        file = (root / path).resolve()
        if not file.is_relative_to(root):
            raise ToolError(f"{path!r} is outside the skill's folder.")
        if not file.is_file():
            raise ToolError(f"The skill has no file {path!r}. It has: {', '.join(bundled_files(skill))}.")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ToolError(f"{path!r} is larger than {MAX_FILE_BYTES >> 20} MiB.")
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ToolError(f"{path!r} is not text in UTF-8.") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise ToolError(f"{path!r} cannot be read: {error}") from None
