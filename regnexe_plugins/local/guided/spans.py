"""The stretches of a goal that could be an argument. A small model picks among them, so it cannot misspell one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

MAX_WORDS = 10

_HAN = r"\u3000-\u30ff\u4e00-\u9fff\uff00-\uffef"  # Written without spaces: each character stands for a word.
_QUOTED = r"""(?:"([^"]+)"|'(.+?)'|`([^`]+)`|“([^”]+)”|‘(.+?)’)(?![A-Za-z0-9])"""
_WORD = re.compile(rf"{_QUOTED}|\S+")
_WORD_OR_HAN = re.compile(rf"{_QUOTED}|[{_HAN}]|[^\s{_HAN}]+")
_NUMBER = re.compile(r"(?<![0-9A-Za-z_./])-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?![0-9/])")
_FILLER = re.compile(
    r"a|about|an|and|are|at|be|by|can|could|do|does|for|from|give|has|have|how|i|in|into|is|it|many|me|much|my|now|of"
    r"|on|or|out|please|show|tell|that|the|there|this|to|today|up|was|what|what's|when|where|which|who|with|you"
)


@dataclass(frozen=True)
class Span:
    """A possible argument, and its place in the goal."""

    text: str
    start: int
    end: int

    def overlaps(self, other: "Span") -> bool:
        """Return whether the two spans share a character of the goal."""
        return self.start < other.end and other.start < self.end


def numbers(goal: str) -> list[Span]:
    """Return the numbers in a goal, without the commas between their thousands."""
    return [Span(found[0].replace(",", ""), *found.span()) for found in _NUMBER.finditer(goal)]


def quotations(goal: str) -> list[Span]:
    """Return what a goal has inside quotation marks."""
    return [Span(word[word.lastindex], *word.span()) for word in _words(goal) if word.lastindex]


def phrases(goal: str) -> Iterator[Span]:
    """Each run of words outside quotation marks, without the sentence's punctuation or a filler word at either end."""
    words = _words(goal)
    for index, first in enumerate(words):
        if _is_filler(first):
            continue
        for last in words[index : index + MAX_WORDS]:
            if last.lastindex:
                break
            if not _is_filler(last) and (text := _trim(goal[first.start() : last.end()])):
                yield Span(text, first.start(), last.end())


def stems(text: str) -> set[str]:
    """The words of a text that carry meaning."""
    return {stem(word) for word in re.findall(r"[^\W_]+", text.lower()) if not _FILLER.fullmatch(word)}


def stem(word: str) -> str:
    """Return a word in lower case and without a final "s"."""
    return word.lower().removesuffix("s")


def _words(goal: str) -> list[re.Match[str]]:
    # In a sentence with spaces, Han characters are part of one word, such as a file's name.
    spaced = sum(word.isascii() and word.isalpha() for word in goal.split()) > 1
    return list((_WORD if spaced else _WORD_OR_HAN).finditer(goal))


def _is_filler(word: re.Match[str]) -> bool:
    # Within a sentence a capital marks a name, as in "The Hague".
    text = word[0].lower() if word.start() == 0 or word[0] == "I" else word[0]
    return _FILLER.fullmatch(_trim(text)) is not None


def _trim(text: str) -> str:
    text = text.rstrip("?!,;:？！，。")
    if not re.search(r"(?:^|/)\.\.?$", text):  # "." and ".." are folders.
        text = text.rstrip(".")
    return text[1:-1] if re.fullmatch(r"\([^()\s]+\)", text) else text
