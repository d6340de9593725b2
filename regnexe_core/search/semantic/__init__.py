"""Ranks by meaning, with a small embedding model. Importing this package imports none of the libraries it needs."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from regnexe_core.errors import RegnexeError
from regnexe_core.search.index import Ranker

SEMANTIC_MODEL = "Xenova/all-MiniLM-L6-v2"


def semantic_ranker(model: str, cache: Path) -> Callable[[], Ranker]:
    """Return a function that loads the ranker. Raises `RegnexeError` at once if the extra is not installed."""
    if not all(map(find_spec, ["huggingface_hub", "numpy", "onnxruntime", "tokenizers"])):
        raise RegnexeError(
            "Semantic search needs the 'semantic' extra. Where Regnexe is installed, run: "
            "pip install 'regnexe[semantic]'"
        )

    def load() -> Ranker:
        from regnexe_core.search.semantic.ranker import SemanticRanker

        return SemanticRanker(model or SEMANTIC_MODEL, cache)

    return load
