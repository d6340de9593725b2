"""Scores each part of a request too, since in one that asks for several things the wordiest would hide the rest."""

import re
from collections.abc import Callable

Scores = dict[str, float]

MAX_QUERY = 20_000
MAX_PARTS = 8
_DEPTH = 100
_BREAK = re.compile(r"(?<=[.?!;])\s|[\n。？！；]|然后|\s(?:and then|and also|then|also)\s|, and\s")
_THREE_WORDS = re.compile(r"\S\s+\S+\s+\S|[\u3040-\u9fff]{4}")


def rank_by_parts(score: Callable[[str, int], Scores], query: str, limit: int, lift: float) -> list[tuple[str, float]]:
    """Return up to `limit` ids with their scores, best first. `score` returns the best matches of one text.

    With a `lift` of 1 the best match of each part scores as high as that of the whole. With 0 it keeps its own score.
    """
    query, depth = query[:MAX_QUERY], max(limit, _DEPTH)
    scores = score(query, depth)
    parts = [part for part in _BREAK.split(query) if _THREE_WORDS.search(part)][:MAX_PARTS]
    if len(parts) > 1:
        scores = _blend(scores, [found for part in parts if (found := score(part, depth))], lift)
    return sorted(scores.items(), key=lambda item: -item[1])[:limit]


def _blend(whole: Scores, parts: list[Scores], lift: float) -> Scores:
    best = dict(whole)
    for part in parts:
        scale = (max(whole.values()) / max(part.values())) ** lift if whole else 1
        for id, score in part.items():
            best[id] = max(best.get(id, 0), scale * score)
    return {id: 0.7 * score + 0.3 * whole.get(id, 0) for id, score in best.items()}
