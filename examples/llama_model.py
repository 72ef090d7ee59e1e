"""The Llama model by named axes, and a decoder that runs it through a cache."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path

import numpy as np
from llama_checkpoint import Config, Weights

import ngraph_ir as ng

_BITS = {"int8": 8, "int4": 4}
WEIGHT_TYPES = ["float32", "bfloat16", "float16", *_BITS]
# Attention reads whole blocks of the cache, so that most tokens have the lengths of the one before.
BLOCK = 32
# A longer prompt is read in pieces, which bounds the memory.
PIECE = 256

# From a layer's new keys and values, to all those that it attends to, along the axis `key`.
Memory = Callable[[ng.Op, ng.Op], list[ng.Op]]


class Projection:
    """A frozen matrix on the axes (output, input), and perhaps an adapter of low rank beside it."""

    def __init__(self, array: np.ndarray, axes: Sequence[ng.Axis], weights: str | None) -> None:
        if weights in _BITS:
            exact = ng.constant(array, axes, array.dtype)
            self.matrix = ng.quantize(exact, bits=_BITS[weights], axis=axes[1], block=32)
        else:
            self.matrix = ng.constant(array, axes, weights or array.dtype)
        self.adapter: list[ng.Op] = []

    def __call__(self, x: ng.Op) -> ng.Op:
        y = ng.dot(x, self.matrix)
        return y + ng.dot(ng.dot(x, self.adapter[0]), self.adapter[1]) if self.adapter else y


class Norm:
    def __init__(self, config: Config, stored: Weights, name: str) -> None:
        gain = stored(name, config.width).astype(np.float32)
        self.gain, self.eps = ng.constant(gain, {"width": config.width}), config.eps

    def __call__(self, x: ng.Op) -> ng.Op:
        mean_square = ng.sum(x * x, "width") * (1 / self.gain.axes.size)
        return x * ng.rsqrt(mean_square + self.eps) * self.gain


class Block:
    def __init__(self, c: Config, stored: Weights, path: str, weights: str | None) -> None:
        width, hidden = ng.make_axis(c.width, "width"), ng.make_axis(c.hidden, "hidden")
        mixed = ng.make_axis(c.heads * c.head_size, "mixed")

        def projection(name: str, *axes: ng.Axis) -> Projection:
            array = stored(f"{path}.{name}_proj", *(axis.length for axis in axes))
            return Projection(array, axes, weights)

        # One product gives the heads of the queries, then of the keys, then of the values.
        counts = {"q": c.heads, "k": c.kv_heads, "v": c.kv_heads}
        parts = [
            stored(f"{path}.self_attn.{role}_proj", count * c.head_size, c.width)
            for role, count in counts.items()
        ]
        joined = np.concatenate(parts)
        self.qkv = Projection(joined, [ng.make_axis(len(joined), "qkv"), width], weights)
        self.output = projection("self_attn.o", width, mixed)
        self.gate, self.up = (projection(f"mlp.{name}", hidden, width) for name in ("gate", "up"))
        self.down = projection("mlp.down", width, hidden)
        self.attention_norm = Norm(c, stored, f"{path}.input_layernorm")
        self.mlp_norm = Norm(c, stored, f"{path}.post_attention_layernorm")

    def __call__(self, x: ng.Op, attend: Callable[[ng.Op], ng.Op]) -> ng.Op:
        x = x + self.output(attend(self.qkv(self.attention_norm(x))))
        normed = self.mlp_norm(x)
        return x + self.down(ng.silu(self.gate(normed)) * self.up(normed))


class Llama:
    """The matrices are held in one of `WEIGHT_TYPES`, or as stored. Activations are float32."""

    def __init__(self, folder: str | Path, weights: str | None = None) -> None:
        if weights not in [None, *WEIGHT_TYPES]:
            raise ValueError(f"the weight type {weights!r} is none of {', '.join(WEIGHT_TYPES)}")
        folder = Path(folder)
        self.config = c = Config(folder)
        axes = [ng.make_axis(c.vocabulary, "vocabulary"), ng.make_axis(c.width, "width")]

        def table(name: str) -> Projection:
            return Projection(Weights(folder)(name, c.vocabulary, c.width), axes, weights)

        self.embedding = table("model.embed_tokens")
        # Each maps the files anew, so that what has been converted does not stay in memory.
        self.blocks = [
            Block(c, Weights(folder), f"model.layers.{n}", weights) for n in range(c.layers)
        ]
        self.norm = Norm(c, Weights(folder), "model.norm")
        self.head = self.embedding if c.is_tied else table("lm_head")
        self.pair = ng.make_axis(c.head_size // 2, "pair")
        self.feature = ng.make_axis(c.head_size, "feature")

    def __call__(self, tokens: ng.Op) -> ng.Op:
        """The logits after each token along REC."""
        at = ng.arange(tokens.axes.recurrent_axis())
        x = self.read(tokens, at, lambda *new: [ng.rename(each, {"REC": "key"}) for each in new])
        return self.logits(x)

    def logits(self, x: ng.Op) -> ng.Op:
        return self.head(self.norm(x))

    def read(self, tokens: ng.Op, at: ng.Op, memory: Memory) -> ng.Op:
        """What the last block makes of the tokens, which stand `at` these positions."""
        c = self.config
        angles = ng.dot(ng.cast(at, np.float32), ng.constant(c.rates, self.pair), ())
        cos, sin = ng.cos(angles), ng.dot(ng.sin(angles), ng.constant([-1, 1], {"half": 2}), ())
        bounds = [0, c.heads, c.heads + c.kv_heads, c.heads + 2 * c.kv_heads]
        head = ng.make_axis(bounds[-1], "head")
        is_value = ng.arange(head) >= bounds[-2]

        def attend(qkv: ng.Op) -> ng.Op:
            x = ng.split_axis(qkv, "qkv", [head, ng.make_axis(2, "half"), self.pair])
            x = ng.where(is_value, x, x * cos + ng.flip(x, "half") * sin)
            x = ng.merge_axes(x, ["half", "pair"], self.feature)
            q, k, v = (ng.slice_along_axis(x, head, slice(*ends)) for ends in pairwise(bounds))
            q = ng.split_axis(q, "head", {"kv_head": c.kv_heads, "group": None})
            k, v = memory(*(ng.rename(each, {"head": "kv_head"}) for each in (k, v)))
            scores = ng.dot(q, k, "feature") * c.head_size**-0.5
            is_seen = ng.arange(k.axes["key"]) <= at
            y = ng.dot(ng.softmax(ng.where(is_seen, scores, -np.inf), "key"), v, "key")
            return ng.merge_axes(y, ["kv_head", "group", "feature"], "mixed")

        x = ng.take(self.embedding.matrix, "vocabulary", tokens, wraps=False)
        x = ng.cast(x, np.float32)
        for block in self.blocks:
            x = block(x, attend)
        return x


class Decoder:
    """Reads tokens into a cache of `context` positions. `choose` picks a token from the logits.

    One computation serves prompts of every length and single tokens, each in one native call.
    """

    def __init__(
        self,
        model: Llama,
        context: int = 2048,
        choose: Callable[[ng.Op], ng.Op] = ng.argmax,
        transformer: ng.transformers.Transformer | None = None,
    ) -> None:
        self.context = min(context, model.config.context)
        # What the cache holds. Delete from its end to go back.
        self.tokens: list[int] = []
        self._end_tokens = model.config.end_tokens
        tokens, start = ng.placeholder({"REC": None}, np.int64), ng.placeholder((), np.int64)
        # Only its length matters, which is the number of rows that attention reads.
        in_use = ng.placeholder({"key": None}, bool)
        rows = ng.arange(in_use.axes, np.int64)
        # Rows that lie a power of two apart would evict each other from the processor's caches.
        slot = ng.make_axis(self.context + 16, "slot")
        at, writes = start + ng.arange(tokens.axes), []

        def cached(new: ng.Op, *order: str) -> ng.Op:
            cache = ng.persistent_tensor([(new.axes + slot)[name] for name in order])
            filled = ng.put(cache, slot, at, new)
            writes.append(ng.assign(cache, filled))
            return ng.take(filled, slot, rows)

        def memory(k: ng.Op, v: ng.Op) -> list[ng.Op]:
            """Each is stored with the axis last that its product keeps."""
            return [
                cached(k, "kv_head", "feature", "slot"),
                cached(v, "kv_head", "slot", "feature"),
            ]

        logits = model.logits(ng.slice_along_axis(model.read(tokens, at, memory), "REC", -1))
        results = [ng.sequential([ng.doall(writes), choose(logits)]), logits]
        transformer = transformer or ng.transformers.make_transformer()
        self.computation = transformer.computation(results, tokens, start, in_use)

    def feed(self, tokens: Sequence[int]) -> tuple[int, np.ndarray]:
        """Reads on from `self.tokens`, and gives the token chosen to follow, and the logits."""
        if not len(tokens):
            raise ValueError("there is no token to read")
        if (total := len(self.tokens) + len(tokens)) > self.context:
            raise ValueError(f"{total} tokens do not fit the context of {self.context}")
        for first in range(0, len(tokens), PIECE):
            piece, start = tokens[first : first + PIECE], len(self.tokens)
            end = start + len(piece)
            in_use = np.empty(min(end + -end % BLOCK, self.context), bool)
            chosen, logits = self.computation(np.asarray(piece), start, in_use)
            self.tokens.extend(piece)
        return int(chosen), logits

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """The tokens after `prompt`, until the model ends its text or the context is full.

        As much of its beginning as the cache holds already is not read again.
        """
        agree = takewhile(bool, map(eq, self.tokens, prompt[:-1]))
        del self.tokens[len(list(agree)) :]
        token, _ = self.feed(prompt[len(self.tokens) :])
        while token not in self._end_tokens:
            yield token
            if len(self.tokens) == self.context:
                return
            token, _ = self.feed([token])
