"""Reads a Llama checkpoint in Hugging Face's layout, and refuses what the model cannot run."""

import json
from pathlib import Path

import numpy as np

import ngraph_ir as ng

# Settings that change the model, each with the one value that is implemented.
_FIXED = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "sliding_window": None,
    "quantization_config": None,
}
_NEEDED = ["*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors*"]


def find_folder(model: str) -> Path:
    """A folder as it is, or else a model of the Hugging Face Hub, which is downloaded once."""
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=_NEEDED))
    except (OSError, ValueError) as error:
        raise ValueError(f"{model} is no folder, and cannot be downloaded: {error}") from None


def read_json(path: Path) -> dict:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


class Config:
    """The settings of `config.json`, with Hugging Face's defaults."""

    def __init__(self, folder: Path) -> None:
        config = read_json(folder / "config.json")
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        for key, value in _FIXED.items():
            if (found := (config | rope).get(key, value)) != value:
                raise ValueError(f"{folder} has {key}={found!r}, but only {value!r} is implemented")
        try:
            self.vocabulary, self.layers = config["vocab_size"], config["num_hidden_layers"]
            self.width, self.hidden = config["hidden_size"], config["intermediate_size"]
            self.heads = config["num_attention_heads"]
            self.head_size = config.get("head_dim") or self.width // self.heads
            self.rates = _rates(self.head_size, (config | rope).get("rope_theta", 10000), rope)
        except KeyError as error:
            raise ValueError(f"{folder / 'config.json'} lacks {error}") from None
        self.kv_heads = config.get("num_key_value_heads") or self.heads
        self.eps = config.get("rms_norm_eps", 1e-6)
        self.context = config.get("max_position_embeddings", 2048)
        self.is_tied = config.get("tie_word_embeddings", False)
        generation = folder / "generation_config.json"
        ends = read_json(generation).get("eos_token_id") if generation.exists() else None
        self.end_tokens = set(np.ravel(config.get("eos_token_id", 2) if ends is None else ends))


class Weights:
    """The mapped files. Their pages leave the process along with this and the arrays it gave."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._arrays = folder, ng.load_tensors(folder)

    def __call__(self, name: str, *shape: int) -> np.ndarray:
        if (array := self._arrays.get(f"{name}.weight")) is None:
            raise ValueError(f"{self._folder} lacks the tensor {name}.weight")
        if array.shape != shape or array.dtype.name not in ("float32", "bfloat16", "float16"):
            raise ValueError(
                f"{name}.weight is {array.dtype}{list(array.shape)}, "
                f"but config.json asks for floats of the shape {list(shape)}"
            )
        return array


def _rates(head_size: int, base: float, rope: dict) -> np.ndarray:
    """The angle by which each pair of a head's features turns from one position to the next."""
    rates = float(base) ** (-np.arange(0, head_size, 2) / head_size)
    match rope.get("rope_type", rope.get("type", "default")):
        case "default":
            return rates
        case "linear":
            return rates / rope["factor"]
        case "llama3":
            # Pairs that made few turns in the original context are slowed, and quick ones are not.
            turns = rates * rope["original_max_position_embeddings"] / (2 * np.pi)
            bounds = rope["low_freq_factor"], rope["high_freq_factor"]
            return rates * np.interp(turns, bounds, [1 / rope["factor"], 1])
        case other:
            raise ValueError(f"the rope_type {other!r} is not implemented")
