"""Replaces text whatever its line ends, and leaves those of the other lines as they are."""

import re
from collections import defaultdict, deque

from regnexe_core import ToolError

_LINE_END = re.compile(r"\r\n|\r|\n")


def replace_once(text: str, old: str, new: str) -> tuple[str, int]:
    """Return the edited text, and the number of the line where the edit starts."""
    plain, old, new = _plain(text), _plain(old), _plain(new)
    found = _only_match(plain, old)
    start, end = _offset_in(text, found), _offset_in(text, found + len(old))
    nearby = _LINE_END.search(text, start)
    new = _with_ends_of(text[start:end], new, nearby[0] if nearby else _usual_end(text))
    return text[:start] + new + text[end:], _line_at(plain, found)


def replace_whole(text: str, new: str) -> str:
    """Return `new` with the line ends that `text` has."""
    return _with_ends_of(text, _plain(new), _usual_end(text)) if _LINE_END.search(text) else new


def _only_match(text: str, old: str) -> int:
    if not old:
        raise ToolError("old_text is empty, so nothing was changed. To insert, repeat a nearby line in both texts.")
    first = text.find(old)
    if first < 0:
        close = "".join(old.split()) in "".join(text.split())
        why = "It differs only in white space. " if close else ""
        raise ToolError(f"old_text was not found, so nothing was changed. {why}View the file and copy it exactly.")
    second = text.find(old, first + 1)  # Unlike str.count, this sees matches that overlap.
    if second >= 0:
        raise ToolError(
            f"old_text matches more than once, first at lines {_line_at(text, first)} and {_line_at(text, second)}, "
            "so nothing was changed. Include enough of the text around it to make it unique."
        )
    return first


def _with_ends_of(old: str, new: str, usual: str) -> str:
    """Each line of `new` that is also in `old` keeps its end, and the others get the usual one."""
    ends: defaultdict[str, deque[str]] = defaultdict(deque)
    for line, end in zip(_LINE_END.split(old), _LINE_END.findall(old), strict=False):
        ends[line].append(end)
    *lines, last = new.split("\n")
    return "".join(line + (ends[line].popleft() if ends.get(line) else usual) for line in lines) + last


def _usual_end(text: str) -> str:
    both = text.count("\r\n")
    counts = {"\n": text.count("\n") - both, "\r\n": both, "\r": text.count("\r") - both}
    return max(counts, key=counts.__getitem__)


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _offset_in(text: str, plain_offset: int) -> int:
    offset = plain_offset
    for pair in re.finditer("\r\n", text):
        if pair.start() >= offset:
            break
        offset += 1
    return offset


def _line_at(plain: str, offset: int) -> int:
    return plain.count("\n", 0, offset) + 1
