"""Find a model's files: in a folder, in the hub's cache, or on the hub."""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from regnexe_core import ModelSetupError

_FILES = ["*.json", "*.jinja", "model*.safetensors", "tokenizer.model"]


def locate(source: str) -> Path:
    folder = Path(os.path.expanduser(source))
    if not folder.is_dir():
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
            raise ModelSetupError(f"local:{source} is neither a folder nor a hub repository, which is 'owner/name'.")
        folder = _download(source)
    if not _has_weights(folder):
        raise ModelSetupError(f"local:{source} has no config.json or no safetensors weights. Name a model with both.")
    return folder.resolve()


def supports_tools(folder: Path) -> bool:
    """Whether the chat template shows tools to the model."""
    template, config = folder / "chat_template.jinja", folder / "tokenizer_config.json"
    if template.is_file():
        text = template.read_text("utf-8")
    else:
        text = str(json.loads(config.read_bytes()).get("chat_template")) if config.is_file() else ""
    return re.search(r"\{[{%][^}]*\btools\b", text) is not None


def _has_weights(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("*.safetensors"))


def _download(repository: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    # The cache comes first, so that a later run needs no network and shows no progress bar.
    with suppress(OSError):
        cached = Path(snapshot_download(repository, allow_patterns=_FILES, local_files_only=True))
        if _has_weights(cached):
            return cached
    print(f"Downloading {repository} into the Hugging Face cache.", file=sys.stderr)
    try:
        return Path(snapshot_download(repository, allow_patterns=_FILES))
    except Exception as error:  # The hub's errors share no base: some are those of its HTTP client.
        raise ModelSetupError(
            f"Could not download local:{repository}. Check the name and the network; a gated model needs HF_TOKEN. "
            f"The hub client said: {error}"
        ) from error
