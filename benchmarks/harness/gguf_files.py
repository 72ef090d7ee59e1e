"""Writes a Llama of Hugging Face as llama.cpp's GGUF, with every matrix in one type."""

import json
import os
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  It lets safetensors read bfloat16.
import numpy as np
from safetensors.numpy import load_file

from harness.pretrained import cache_folder


def gguf_path(folder: Path, kind: str) -> Path:
    """`kind` is a type of GGML, such as "Q4_0". The file is made once for each snapshot."""
    path = cache_folder() / f"{folder.name}_{kind}.gguf"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        _write(folder, gguf.GGMLQuantizationType[kind], partial)
        partial.replace(path)
    return path


def _write(folder: Path, kind: gguf.GGMLQuantizationType, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_size)
    # It is fed tokens, and needs no tokenizer.
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(folder / "model.safetensors").items():
        array, own_name = stored.astype(np.float32), names.get_name(name, [".weight"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features, and Hugging Face the two halves of a head.
            halves = array.reshape(-1, 2, head_size // 2, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        if array.ndim == 2:
            writer.add_tensor(own_name, gguf.quantize(array, kind), raw_dtype=kind)
        else:
            writer.add_tensor(own_name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
