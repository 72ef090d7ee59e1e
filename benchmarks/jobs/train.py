"""Trains a small GPT with Adam, on batches whose sizes and lengths both vary."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from harness.engines import PEER_CACHE_VARIABLE

TARGET = 1.3
STEPS, LEARNING_RATE = 150, 3e-4
VOCABULARY, CONTEXT, WIDTH, HEADS, LAYERS = 2000, 128, 128, 4, 4
# The label of a position after the end of its sentence.
PADDING = -100

Weights = dict[str, np.ndarray]
# The tokens, and those that follow them.
Batch = tuple[np.ndarray, np.ndarray]


def make_data(rng: np.random.Generator) -> tuple[Weights, list[Batch]]:
    """The weights have the names of ngraph_ir's variables. A matrix has its outputs first."""
    matrices = {"tokens/W": (VOCABULARY, WIDTH), "positions/W": (CONTEXT, WIDTH)}
    linears = {f"attention/{role}": (WIDTH, WIDTH) for role in ("query", "key", "value", "output")}
    linears |= {"widen": (4 * WIDTH, WIDTH), "narrow": (WIDTH, 4 * WIDTH)}
    for layer in range(LAYERS):
        matrices |= {f"blocks/{layer}/{name}/linear/W": shape for name, shape in linears.items()}
    weights = {name: rng.standard_normal(s, np.float32) * 0.02 for name, s in matrices.items()}
    return weights, [_batch(rng) for _ in range(STEPS)]


def _batch(rng: np.random.Generator) -> Batch:
    """Text that can be learnt: each token is a small step from the one before."""
    size, length = rng.integers(4, 13), rng.integers(16, CONTEXT + 1)
    steps = rng.geometric(0.3, (size, length + 1))
    text = (rng.integers(VOCABULARY, size=(size, 1)) + steps.cumsum(axis=1)) % VOCABULARY
    is_real = np.arange(length) < np.linspace(length, length / 2, size)[:, None]
    return np.where(is_real, text[:, :-1], 0), np.where(is_real, text[:, 1:], PADDING)


def with_ngraph_ir(weights: Weights, batches: list[Batch]) -> Iterator[np.ndarray]:
    import ngraph_ir as ng
    from ngraph_ir import nn

    width = ng.make_axis(WIDTH, "width")

    class Block(nn.Layer):
        def __init__(self) -> None:
            self.norms = [nn.LayerNorm(), nn.LayerNorm()]
            self.attention = nn.MultiHeadAttention(HEADS, init=0.0, causal=True)
            self.widen = nn.Affine(0.0, axes={"hidden": 4 * WIDTH}, activation=ng.gelu)
            self.narrow = nn.Affine(0.0, axes=width)

        def __call__(self, x: ng.Op) -> ng.Op:
            x = x + self.attention(self.norms[0](x))
            return x + self.narrow(self.widen(self.norms[1](x)))

    class GPT(nn.Layer):
        def __init__(self) -> None:
            self.tokens = nn.Embedding(VOCABULARY, width, 0.0)
            self.positions = nn.Embedding(CONTEXT, width, 0.0)
            self.blocks = [Block() for _ in range(LAYERS)]
            self.norm = nn.LayerNorm()

        def __call__(self, tokens: ng.Op) -> ng.Op:
            x = self.tokens(tokens) + self.positions(ng.arange(tokens.axes["REC"]))
            for block in self.blocks:
                x = block(x)
            return self.tokens.logits(self.norm(x))

    model = GPT()
    tokens = ng.placeholder({"N": None, "REC": None}, np.int64)
    following = ng.placeholder(tokens.axes, np.int64)
    losses = nn.cross_entropy(model(tokens), following, ignore_index=PADDING)
    count = ng.sum(ng.cast(ng.not_equal(following, PADDING), np.float32), out_axes=())
    # Without its decay, AdamW is PyTorch's Adam, to the place of the epsilon.
    step = nn.AdamW(LEARNING_RATE, wdecay=0)(ng.sum(losses, out_axes=()) / count)

    transformer, variables = ng.transformers.make_transformer(), model.variables
    for name, value in weights.items():
        transformer.set(variables[name], value.reshape(variables[name].axes.lengths))
    train = transformer.computation(step, tokens, following)
    for batch in batches:
        yield np.array(train(*batch))


def _torch_model(weights: Weights) -> Any:
    import torch
    from torch import nn
    from torch.nn import functional

    def linear(*names: str) -> nn.Linear:
        matrix = np.concatenate([weights[f"{name}/linear/W"] for name in names])
        layer = nn.Linear(matrix.shape[1], len(matrix))
        layer.load_state_dict({"weight": torch.tensor(matrix), "bias": torch.zeros(len(matrix))})
        return layer

    class Block(nn.Module):
        def __init__(self, name: str) -> None:
            super().__init__()
            self.norm = nn.LayerNorm(WIDTH)
            self.parts = linear(*(f"{name}/attention/{role}" for role in ("query", "key", "value")))
            self.output = linear(f"{name}/attention/output")
            widen, narrow = linear(f"{name}/widen"), linear(f"{name}/narrow")
            self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), widen, nn.GELU(), narrow)

        def forward(self, x: Any) -> Any:
            q, k, v = self.parts(self.norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.output(mixed.transpose(1, 2).flatten(2))
            return x + self.mlp(x)

    class GPT(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Parameter(torch.tensor(weights["tokens/W"]))
            self.positions = nn.Parameter(torch.tensor(weights["positions/W"]))
            self.blocks = nn.Sequential(*(Block(f"blocks/{layer}") for layer in range(LAYERS)))
            self.norm = nn.LayerNorm(WIDTH)

        def forward(self, tokens: Any, following: Any) -> Any:
            x = functional.embedding(tokens, self.tokens) + self.positions[: tokens.shape[1]]
            logits = functional.linear(self.norm(self.blocks(x)), self.tokens).flatten(0, 1)
            return functional.cross_entropy(logits, following.flatten(), ignore_index=PADDING)

    return GPT()


def with_torch(
    weights: Weights, batches: list[Batch], wrap: Callable[[Any], Any] = lambda model: model
) -> Iterator[np.ndarray]:
    import torch

    model = wrap(_torch_model(weights))
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    for batch in batches:
        loss = model(*map(torch.from_numpy, batch))
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        yield loss.detach().numpy()


def with_torch_compile(weights: Weights, batches: list[Batch]) -> Iterator[np.ndarray]:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ[PEER_CACHE_VARIABLE]
    # Compiling is part of the job, so it may use all the cores.
    del os.environ["TORCHINDUCTOR_COMPILE_THREADS"]
    import torch

    return with_torch(weights, batches, torch.compile(dynamic=True))
