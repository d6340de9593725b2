"""A real llama.cpp server on loopback, running a small model that is converted to GGUF once."""

import json
import os
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import gguf
import httpx
import numpy as np
from huggingface_hub import snapshot_download
from platformdirs import user_cache_path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = Path(__file__).with_name("llama_cpp_tools.jinja")
START_SECONDS = 60


@dataclass(frozen=True)
class Server:
    url: str
    key: str


@contextmanager
def llama_server(log):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Server(f"http://127.0.0.1:{port}", secrets.token_hex())
    command = ["llama-server", "--model", _gguf_file(), "--jinja", "--chat-template-file", TEMPLATE]
    command += ["--host", "127.0.0.1", "--port", str(port), "--api-key", server.key, "--no-webui", "--offline"]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", "2048"]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, env=one_thread) as process:
        try:
            if not _becomes_healthy(server, process):
                raise RuntimeError(f"llama-server did not start:\n{log.read_text(errors='replace')[-2000:]}")
            yield server
        finally:
            process.kill()


def _becomes_healthy(server, process):
    deadline = time.monotonic() + START_SECONDS
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(f"{server.url}/health").is_success:
                    return True
            time.sleep(0.1)
    return False


def _gguf_file():
    path = user_cache_path("regnexe-tests", ensure_exists=True) / f"{MODEL.partition('/')[2]}-f16.gguf"
    if not path.exists():
        source = snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"])
        unfinished = path.with_suffix(f".{os.getpid()}.part")
        _write_gguf(Path(source), unfinished)
        unfinished.replace(path)
    return path


def _write_gguf(source, path):
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_tokenizer(writer, json.loads((source / "tokenizer.json").read_bytes()), config)
    _add_weights(writer, source / "model.safetensors", config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, tokenizer, config):
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_weights(writer, file, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weights in _read_bfloat16(file):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, where Transformers rotates its two halves.
            weights = weights.reshape(-1, 2, head_size // 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        precision = np.float32 if weights.ndim == 1 else np.float16
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.astype(precision))


def _read_bfloat16(file):
    """The tensors of a safetensors file. NumPy has no bfloat16, which is the upper half of a float32."""
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        data = np.memmap(file, np.uint8, "r", offset=stream.tell())
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        halves = data[slice(*tensor["data_offsets"])].view("<u2")
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])
