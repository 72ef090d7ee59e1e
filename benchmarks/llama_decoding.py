"""The workload of `run_llama.py`: after a prompt, SmolLM2-135M reads a text one token at a time.

Both engines are fed the same tokens, whatever they predict. Both also pick the likeliest.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.operations import named_output
from harness.pretrained import cores
from harness.workload import Step

# The weights' types in the example and in llama.cpp. The unquantised one comes first.
SIZES = {
    "bfloat16": {"weights": "bfloat16", "kind": "BF16"},
    "int8": {"weights": "int8", "kind": "Q8_0"},
    "int4": {"weights": "int4", "kind": "Q4_0"},
}
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT, PROMPT_TOKENS, NEW_TOKENS = 512, 32, 64
TEXT = """A compiler for tensors turns a graph of operations into loops. It fuses those that run \
over the same axes, so that their results never reach memory. When a language model writes, it \
reads every one of its weights once for each token, and does very little with each of them. Its \
speed is therefore that of the memory, and the best way to make it faster is to make the weights \
smaller. Eight bits lose almost nothing, while four bits cost a small model some of its accuracy."""


class Data(NamedTuple):
    folder: Path
    weights: str
    gguf: Path
    prompt: list[int]
    tokens: list[int]


def make_data(rng: np.random.Generator, weights: str, kind: str) -> Data:
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    from harness.gguf_files import gguf_path

    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(snapshot_download(MODEL, allow_patterns=files))
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids
    prompt, tokens = ids[:PROMPT_TOKENS], ids[PROMPT_TOKENS:][:NEW_TOKENS]
    assert len(tokens) == NEW_TOKENS
    return Data(folder, weights, gguf_path(folder, kind), prompt, tokens)


def with_ngraph_ir(data: Data) -> Step:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    from llama_model import Decoder, Llama

    decoder = Decoder(Llama(data.folder, data.weights), CONTEXT)
    decoder.feed(data.prompt)

    def run() -> list[np.ndarray]:
        del decoder.tokens[len(data.prompt) :]
        return [decoder.feed([token])[1] for token in data.tokens]

    return Step(run, named_output)


def with_llama_cpp(data: Data) -> Step:
    import llama_cpp

    threads = {"n_threads": cores(), "n_threads_batch": cores()}
    # Its Python package turns off the fused attention that llama.cpp itself would use.
    model = llama_cpp.Llama(
        str(data.gguf), n_ctx=CONTEXT, flash_attn=True, verbose=False, **threads
    )
    model.eval(data.prompt)

    def feed(token: int) -> tuple[int, np.ndarray]:
        model.eval([token])
        logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits(model.ctx), [model.n_vocab()])
        return int(logits.argmax()), logits.copy()

    def run() -> list[np.ndarray]:
        model.n_tokens = len(data.prompt)
        return [feed(token)[1] for token in data.tokens]

    return Step(run, named_output)
