"""Finds the reasoning that some models write into their text, in front of the answer."""

import re

_OPEN, _CLOSE = "<think>", "</think>"
# Other models' tags are also ordinary markup, so they count only as a whole pair at the very start of a text.
_OTHER_TAGS = re.compile(r"\s*(<(thinking|thought)>.*?</\2>|\[THINK\].*?\[/THINK\])\s*", re.DOTALL)


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the reasoning at the start of a text, with its tags, and the answer after it. Together they are the text.

    The opening tag may be missing, because some chat templates put it at the end of the prompt. A closing tag that the
    answer merely mentions, in code, in quotes or after an opening tag of its own, ends no reasoning.
    """
    if other := _OTHER_TAGS.match(text):
        return other[0], text[other.end() :]
    before, tag, after = text.partition(_CLOSE)
    if before.lstrip().startswith(_OPEN) or (tag and not _is_mentioned(before, after)):
        answer = after.lstrip()
        return text[: len(text) - len(answer)], answer
    return "", text


def _is_mentioned(before: str, after: str) -> bool:
    line = before.rpartition("\n")[2]
    in_code = before.count("```") % 2 == 1 or line.count("`") % 2 == 1
    in_a_sentence = line.endswith(" ") and after[:1] in (" ", ".", ",") and not line.rstrip().endswith((".", "!", "?"))
    in_quotes = line.count('"') % 2 == 1 and after.partition("\n")[0].count('"') % 2 == 1
    return _OPEN in before or in_code or in_a_sentence or in_quotes
