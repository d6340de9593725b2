"""Keeps vectors on disk, one file for each text. The cache only saves time, so a fault in it is never an error."""

import os
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import numpy as np

from regnexe_core.search.semantic.embedder import Embedder, Vector

_CHECK_BYTES = 32


def cached_vector(embedder: Embedder, folder: Path, text: str) -> Vector:
    """Return the vector of a text from the cache, or compute it and try to save it there."""
    key = sha256(embedder.fingerprint + text.encode()).hexdigest()
    path = folder / key[:2] / key
    with suppress(OSError):
        stored = path.read_bytes()
        check, data = stored[:_CHECK_BYTES], stored[_CHECK_BYTES:]
        if check == sha256(data).digest():
            return np.frombuffer(data, dtype=np.float32)
    vector = embedder.embed(text)
    with suppress(OSError):
        _write(path, sha256(vector.tobytes()).digest() + vector.tobytes())
    return vector


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(handle, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
