"""Ranks capabilities for a query. It knows nothing of installing them."""

from regnexe_core.search.index import Ranker


def word_ranker() -> Ranker:
    """Return the ranker by words. It is imported only now, since an agent with few tools never searches."""
    from regnexe_core.search.bm25 import WordRanker

    return WordRanker()
