"""Turns text into vectors with a sentence-embedding model in ONNX form, from the hub or from a folder."""

import logging
import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from regnexe_core.errors import RegnexeError

Vector = NDArray[np.float32]

MAX_TOKENS = 128
_MAX_CHARACTERS = 20 * MAX_TOKENS
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"


class Embedder:
    """A loaded model. Raises `RegnexeError` if `source`, a folder or a hub repository, does not hold one."""

    def __init__(self, source: str) -> None:
        # Both libraries read these when they are imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # More threads spin between texts, and starve the agent on a busy machine.
        folder = Path(os.path.expanduser(source))
        try:
            weights, vocabulary = _in_folder(folder) if folder.is_dir() else _on_hub(source)
            tokenizer = Tokenizer.from_file(str(vocabulary))
            tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # The errors of these libraries share no base.
            raise RegnexeError(
                f"Semantic search could not load {source!r}. Name a folder or a hub repository that has {_TOKENIZER} "
                f'and onnx/model.onnx, check the network, or search by "words". The cause: {error}'
            ) from error
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._unknown = set(self._tokenizer.encode("\U00013000", add_special_tokens=False).ids[:1])
        self.fingerprint = sha256(weights.read_bytes() + vocabulary.read_bytes()).digest()

    def embed(self, text: str) -> Vector:
        """Return a unit vector. Texts are not batched, since that changes a quantised model's results."""
        ids = np.array([self._tokenizer.encode(text[:_MAX_CHARACTERS]).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {name: inputs[name] for name in self._inputs})[0]
        vector: Vector = states.reshape(-1, states.shape[-1]).mean(axis=0, dtype=np.float32)
        return vector / np.linalg.norm(vector)

    def knows(self, text: str) -> bool:
        """Return whether the vocabulary has every character of `text`."""
        return self._unknown.isdisjoint(self._tokenizer.encode(text, add_special_tokens=False).ids)


def _in_folder(folder: Path) -> tuple[Path, Path]:
    for name in _WEIGHTS:
        if (folder / name).is_file():
            return folder / name, folder / _TOKENIZER
    raise FileNotFoundError(f"the folder has none of {', '.join(_WEIGHTS)}")


def _on_hub(repository: str) -> tuple[Path, Path]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    # The cache comes first, so that a later run needs no network.
    if isinstance(vocabulary := try_to_load_from_cache(repository, _TOKENIZER), str):
        with suppress(FileNotFoundError):
            return _in_folder(Path(vocabulary).parent)
    logging.getLogger("regnexe").warning("Downloading %s for semantic search, once.", repository)
    folder = Path(hf_hub_download(repository, _TOKENIZER)).parent
    for name in _WEIGHTS:
        with suppress(RemoteEntryNotFoundError):
            hf_hub_download(repository, name)
            break
    return _in_folder(folder)
