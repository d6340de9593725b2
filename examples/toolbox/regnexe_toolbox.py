"""A plugin package: install it with pip, and its entry point makes it known to every `regnexe` command."""

import os
import unicodedata
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from regnexe_core import ToolError, agent_skill, agent_subagent, agent_tool, plugin


@plugin(id="toolbox", name="Toolbox", description="Facts about files, and the time in a city", version="0.1.0")
class Toolbox:
    @agent_tool(read_only=True)
    def count_lines(self, path: str) -> str:
        """Count the lines in a file.

        Args:
            path: The file's path.
        """
        return f"{path} has {_counted(sum(1 for _ in _lines(path)), 'line')}."

    @agent_tool(read_only=True)
    def count_words(self, path: str) -> str:
        """Count the words in a file.

        Args:
            path: The file's path.
        """
        return f"{path} has {_counted(sum(len(line.split()) for line in _lines(path)), 'word')}."

    @agent_tool(read_only=True)
    def time_in_city(self, city: str) -> str:
        """Tell the current time and date in a city.

        Args:
            city: A city that has a time zone named after it.
        """
        zone = _zone(city)
        return f"It is {datetime.now(zone):%H:%M on %A %Y-%m-%d (UTC%z)} in {zone.key}."

    @agent_skill(
        id="meeting_planner",
        description="Propose a meeting hour that suits people in several places.",
        system_prompt="Look up the time in each city. Propose one slot, in everyone's working hours if there is one.",
        allowed_tools=["time_in_city"],
    )
    class MeetingPlanner:
        """A skill: it runs on its caller's model, with the tools that it borrows."""

    @agent_subagent(
        id="folder_auditor",
        description="Audit a folder and report what takes up its space.",
        system_prompt="Find the largest files of the folder, count the lines of those that are text, and report.",
        allowed_tools=["count_lines"],
    )
    class FolderAuditor:
        """A sub-agent: it owns `largest_files`, which nobody else can see or run."""

        @agent_tool("Give the sizes in bytes of the largest files directly in a folder.", read_only=True)
        def largest_files(self, folder: str, limit: int = 5) -> dict[str, int]:
            try:
                sizes = {entry.path: entry.stat().st_size for entry in os.scandir(folder) if entry.is_file()}
            except OSError as error:
                raise ToolError(f"Cannot read the folder {folder}: {error.strerror}.") from error
            return dict(sorted(sizes.items(), key=lambda item: -item[1])[:limit])


def _lines(path: str) -> Iterator[str]:
    file = Path(path).expanduser()
    try:
        if not file.is_file():
            raise ToolError(f"There is no file at {file.absolute()}.")
        with file.open(encoding="utf-8-sig", errors="replace") as lines:
            yield from lines
    except OSError as error:
        raise ToolError(f"Cannot read {path}: {error.strerror}.") from error


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _zone(city: str) -> ZoneInfo:
    wanted = _letters(city)
    for key in sorted(available_timezones()):
        if wanted in (_letters(key), _letters(key.rpartition("/")[2])):
            return ZoneInfo(key)
    raise ToolError(f"No time zone is named after {city!r}. Name the zone's own city, such as Shanghai for Beijing.")


def _letters(name: str) -> str:
    """What "São Paulo" and "Sao_Paulo" have in common."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold())))
