"""Models as `ng.export_onnx` writes them, each beside PyTorch's export with the same weights."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# It keeps `transformers` from loading a torchvision that does not fit this PyTorch.
import detectors  # noqa: F401
import numpy as np
import onnx
import torch
import transformers
from torch import nn as tnn
from torch.nn import functional

import ngraph_ir as ng
from harness import pretrained
from harness.pretrained import Arrays
from ngraph_ir import nn
from ngraph_ir.importers import load_model

sys.path.append(str(Path(__file__).parents[2] / "examples"))

VOCABULARY = 65


@dataclass(frozen=True)
class Files:
    ours: Path
    theirs: Path


# It writes both files, and gives the inputs of each size.
Twin = Callable[[Files, np.random.Generator], dict[str, Arrays]]


def _fine_tuned(name: str, files: Files, batch: Arrays) -> None:
    """PyTorch's file is imported and trained for two steps, and then gets the new weights too."""
    source = pretrained.model_path(name)
    model = load_model(source)
    loss = sum(ng.mean(ng.square(y), out_axes=()) for y in model.outputs.values())
    update = nn.GradientDescentMomentum(1e-5)(loss)
    step = model.transformer.computation(update, *(model.inputs[name] for name in batch))
    for _ in range(2):
        step(*batch.values())
    ng.export_onnx(files.ours, model.outputs, model.transformer)
    proto = onnx.load(source)
    for tensor in proto.graph.initializer:
        if tensor.name in model.variables:
            trained = model.transformer.get(model.variables[tensor.name])
            tensor.CopyFrom(onnx.numpy_helper.from_array(trained, tensor.name))
    onnx.save(proto, files.theirs)


def minilm(files: Files, rng: np.random.Generator) -> dict[str, Arrays]:
    _fine_tuned("minilm", files, pretrained.sentences(rng, 2, 16))
    return {f"{n}x{t}": pretrained.sentences(rng, n, t) for n, t in [(1, 16), (8, 128)]}


def resnet50(files: Files, rng: np.random.Generator) -> dict[str, Arrays]:
    def images(count: int) -> Arrays:
        return pretrained.pixels(np.stack([pretrained.picture(rng, 224, 224)] * count))

    _fine_tuned("resnet50", files, images(1))
    return {f"batch {count}": images(count) for count in (1, 4)}


class _Weights:
    """Gives the variables under a result random values, which PyTorch's layers then copy."""

    def __init__(self, result: ng.Op, rng: np.random.Generator) -> None:
        self.transformer = ng.transformers.make_transformer()
        for variable in result.variables():
            value = self.transformer.get(variable)
            self.transformer.set(variable, value + rng.normal(0, 0.02, value.shape))

    def __call__(self, variable: ng.Op, *order: object) -> torch.Tensor:
        """With the axes of `order` first."""
        axes = variable.axes
        places = [axes.index(axis) for axis in order]
        places += [at for at in range(len(axes)) if at not in places]
        return torch.tensor(self.transformer.get(variable).transpose(places).copy())

    def linear(self, affine: nn.Layer, *inputs: str) -> tnn.Linear:
        """Its outputs are the first axes of the matrix."""
        matrix, bias = (
            self(affine.linear.W, *(affine.linear.W.axes - inputs), *inputs),
            affine.bias and self(affine.bias.W).flatten(),
        )
        outputs = len(matrix) if bias is None else len(bias)
        return _holding(
            tnn.Linear(matrix.numel() // outputs, outputs, bias is not None),
            weight=matrix,
            bias=bias,
        )

    def norm(self, layer: nn.Layer, kind: type[tnn.Module]) -> tnn.Module:
        made = kind(layer.gamma.axes.size, layer.eps)
        return _holding(made, weight=self(layer.gamma), bias=self(layer.beta))


def _holding(module: tnn.Module, **values: torch.Tensor | None) -> tnn.Module:
    for name, value in values.items():
        if value is not None:
            getattr(module, name).data = value.reshape(getattr(module, name).shape)
    return module


def _export_both(
    files: Files,
    x: ng.Op,
    y: ng.Op,
    weights: _Weights | None,
    twin: tnn.Module,
    sizes: dict[str, Arrays],
    dynamo: bool = True,
) -> dict[str, Arrays]:
    result = ng.axes_with_order(y, (x.axes & y.axes) | y.axes)
    ng.export_onnx(files.ours, {"y": result}, weights and weights.transformer)
    free = {at: axis.name for at, axis in enumerate(x.axes) if axis.length is None}
    options = {"dynamic_shapes": (free,)} if dynamo else {"dynamic_axes": {"x": free}}
    example = torch.tensor([*sizes.values()][-1]["x"])
    torch.onnx.export(
        twin.eval(),
        (example,),
        files.theirs,
        input_names=["x"],
        output_names=["y"],
        dynamo=dynamo,
        verbose=False,
        **options,
    )
    return sizes


def _tokens(rng: np.random.Generator, *shapes: tuple[int, int]) -> dict[str, Arrays]:
    return {f"{n}x{t}": {"x": rng.integers(0, VOCABULARY, (n, t))} for n, t in shapes}


def _token_input() -> ng.Op:
    return ng.placeholder({"N": None, "REC": None}, np.int64, name="x")


def digits_mlp(files: Files, rng: np.random.Generator) -> dict[str, Arrays]:
    x = ng.placeholder({"N": None, "row": 8, "column": 8}, name="x")
    first = nn.Affine(nn.GlorotInit(), axes={"hidden": 128}, activation=ng.relu)
    second = nn.Affine(nn.GlorotInit(), axes={"digit": 10})
    weights = _Weights(y := second(first(x)), rng)
    twin = tnn.Sequential(tnn.Flatten(), weights.linear(first), tnn.ReLU(), weights.linear(second))
    sizes = {f"batch {n}": {"x": rng.random((n, 8, 8), np.float32)} for n in (1, 450)}
    return _export_both(files, x, y, weights, twin, sizes)


class _Scaled(tnn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x[:, None] / 255


def fashion_cnn(files: Files, rng: np.random.Generator) -> dict[str, Arrays]:
    x, init = ng.placeholder({"N": None, "H": 28, "W": 28}, np.uint8, name="x"), nn.KaimingInit()
    options = {"batch_norm": True, "activation": ng.relu}
    convolutions = [nn.Convolution((3, 3, n), init, padding="same", **options) for n in (16, 32)]
    hidden, head = nn.Affine(init, 128, **options), nn.Affine(init, axes={"class": 10})
    stages = [layer for each in convolutions for layer in (each, nn.Pooling((2, 2), strides=2))]
    with nn.Layer.inference_mode_on():
        y = nn.Sequential([nn.Normalizer(255), *stages, hidden, head])(x)
    weights, twin = _Weights(y, rng), tnn.Sequential(_Scaled())
    for layer in convolutions:
        filters = layer.conv.W
        taps = weights(filters, filters.axes[-1])
        convolution = tnn.Conv2d(
            taps.numel() // 9 // len(taps), len(taps), 3, padding=1, bias=False
        )
        norm = weights.norm(layer.batch_norm, tnn.BatchNorm2d)
        twin.extend([_holding(convolution, weight=taps), norm, tnn.ReLU(), tnn.MaxPool2d(2)])
    norm = weights.norm(hidden.batch_norm, tnn.BatchNorm1d)
    twin.extend(
        [
            tnn.Flatten(),
            weights.linear(hidden, "C", "H", "W"),
            norm,
            tnn.ReLU(),
            weights.linear(head),
        ]
    )
    sizes = {f"batch {n}": {"x": rng.integers(0, 256, (n, 28, 28), np.uint8)} for n in (1, 100)}
    return _export_both(files, x, y, weights, twin, sizes)


class _CharLstm(tnn.Module):
    def __init__(self, table: torch.Tensor, lstm: tnn.Module, head: tnn.Module) -> None:
        super().__init__()
        self.embedding, self.lstm, self.head = tnn.Embedding.from_pretrained(table), lstm, head

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embedding(tokens))[0])


def char_lstm(files: Files, rng: np.random.Generator) -> dict[str, Arrays]:
    x, vocabulary = _token_input(), ng.make_axis(VOCABULARY, "vocabulary")
    embedding, lstm = nn.Embedding(vocabulary, 48), nn.LSTM(192, nn.GlorotInit())
    head = nn.Affine(nn.GlorotInit(), axes=vocabulary)
    weights = _Weights(y := head(lstm(embedding(x))), rng)
    first, second, bias = (
        torch.cat([weights(gates[gate]) for gate in "ifgo"])
        for gates in (lstm.W_input, lstm.W_recur, lstm.b)
    )
    cell = tnn.LSTM(48, 192, batch_first=True)
    _holding(cell, weight_ih_l0=first, weight_hh_l0=second, bias_ih_l0=bias, bias_hh_l0=bias * 0)
    twin = _CharLstm(weights(embedding.W, vocabulary), cell, weights.linear(head))
    # The older exporter leaves the number of steps free.
    return _export_both(files, x, y, weights, twin, _tokens(rng, (1, 64), (32, 64)), dynamo=False)


class _GptBlock(tnn.Module):
    def __init__(self, block: nn.Layer, weights: _Weights) -> None:
        super().__init__()
        attention, (norm, widen, narrow) = block.attention, block.mlp.layers
        projections = attention.query, attention.key, attention.value
        self.heads, self.norm = attention.heads, weights.norm(block.norm, tnn.LayerNorm)
        self.projections = tnn.ModuleList(map(weights.linear, projections))
        self.output = weights.linear(attention.output)
        self.mlp = tnn.Sequential(
            weights.norm(norm, tnn.LayerNorm),
            weights.linear(widen),
            tnn.GELU(),
            weights.linear(narrow),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norm(x)
        heads = [
            each(normed).unflatten(2, (self.heads, -1)).transpose(1, 2) for each in self.projections
        ]
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.output(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class _Gpt(tnn.Module):
    def __init__(self, model: nn.Layer, weights: _Weights) -> None:
        super().__init__()
        self.tokens, self.positions = (
            tnn.Embedding.from_pretrained(weights(each.W))
            for each in (model.tokens, model.positions)
        )
        self.blocks = tnn.Sequential(*(_GptBlock(block, weights) for block in model.blocks))
        self.norm = weights.norm(model.norm, tnn.LayerNorm)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1]))
        return functional.linear(self.norm(self.blocks(x)), self.tokens.weight)


def gpt(files: Files, rng: np.random.Generator) -> dict[str, Arrays]:
    from gpt import GPT

    x, model = _token_input(), GPT(ng.make_axis(VOCABULARY, "vocabulary"), 128, layers=3, heads=3)
    weights = _Weights(y := model(x), rng)
    return _export_both(files, x, y, weights, _Gpt(model, weights), _tokens(rng, (1, 32), (8, 128)))


class _Logits(tnn.Module):
    def __init__(self, model: tnn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens, use_cache=False).logits


def llama(files: Files, rng: np.random.Generator) -> dict[str, Arrays]:
    """Two blocks with the widths of SmolLM2-135M, and random weights."""
    from llama_model import Llama

    config = transformers.LlamaConfig(
        vocab_size=2048,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=2,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    twin, folder = transformers.LlamaForCausalLM(config), files.ours.with_suffix("")
    twin.save_pretrained(folder)
    x = _token_input()
    return _export_both(
        files, x, Llama(folder)(x), None, _Logits(twin), _tokens(rng, (1, 16), (2, 256))
    )


TWINS: dict[str, Twin] = {
    each.__name__: each
    for each in (minilm, resnet50, digits_mlp, fashion_cnn, char_lstm, gpt, llama)
}
