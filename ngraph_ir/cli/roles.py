"""What each input of a model is for, as far as the nodes that read it and its name tell."""

from __future__ import annotations

import enum
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ngraph_ir.importers.nodes import NetNode, nested_nodes
from ngraph_ir.op_graph.dtypes import DType, is_float
from ngraph_ir.op_graph.walk import post_order

Shape = tuple[int | str | None, ...]


class Role(enum.Enum):
    DATA = enum.auto()
    # Sound, sample by sample.
    SIGNAL = enum.auto()
    # A decoder's keys or values of earlier tokens.
    CACHE = enum.auto()
    # A learned vector, such as a voice. Its values are small, and have either sign.
    EMBEDDING = enum.auto()
    MASK = enum.auto()
    POSITIONS = enum.auto()
    # Such as token types, of which there may be just one, or a mask that marks the padding.
    ZEROS = enum.auto()
    # How long each sequence is, the cache included.
    LENGTHS = enum.auto()
    # One less than that.
    LAST_POSITIONS = enum.auto()
    PAST_LENGTH = enum.auto()
    SAMPLE_RATE = enum.auto()
    # A few floats, such as a speed.
    FACTORS = enum.auto()


class Port(NamedTuple):
    """An input. `declared` is what the file says of its shape, and `shape` has the user's word too.
    Free lengths are names or None."""

    dtype: DType
    shape: Shape
    declared: Shape
    role: Role


_CACHED_AT = {
    "Attention": (4, 5),
    "com.microsoft.Attention": (4,),
    "com.microsoft.GroupQueryAttention": (3, 4),
    "com.microsoft.MultiHeadAttention": (6, 7),
    "com.microsoft.QAttention": (8,),
}
_BY_READER = {
    **{(op, place): Role.CACHE for op, places in _CACHED_AT.items() for place in places},
    **{(op, 4): Role.LENGTHS for op in ("RNN", "GRU", "LSTM")},
    ("Attention", 6): Role.LENGTHS,
    ("RotaryEmbedding", 3): Role.POSITIONS,
    ("com.microsoft.Attention", 6): Role.PAST_LENGTH,
    ("com.microsoft.GroupQueryAttention", 5): Role.LAST_POSITIONS,
    ("com.microsoft.GroupQueryAttention", 6): Role.LENGTHS,
    ("com.microsoft.GroupQueryAttention", 9): Role.POSITIONS,
    ("com.microsoft.RotaryEmbedding", 1): Role.POSITIONS,
}
# For integers. The first that matches the words of the name counts.
_BY_WORDS = {
    r"\bpadding mask": Role.ZEROS,
    r"\bmasks?\b": Role.MASK,
    r"\b(past|cached?) .*len(gth)?s?\b": Role.PAST_LENGTH,
    r"\bseqlens k\b": Role.LAST_POSITIONS,
    r"\b(seq)?len(gth)?s?\b": Role.LENGTHS,
    r"\b(pos|positions?)\b": Role.POSITIONS,
    r"\b(types?|segments?|sid|speakers?)\b": Role.ZEROS,
    r"\b(sr|rate)\b": Role.SAMPLE_RATE,
}
_PASSING = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "ExpandDims")
_ON_SIGNALS = ("Conv", "Conv2D", "STFT", "DFT", "RFFT")
_MOST_FACTORS = 4


def words(name: object) -> str:
    """As in "past key values 0 key". The names that exporters make up have none."""
    if not isinstance(name, str) or "_dynamic_axes_" in name:
        return ""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()


def is_of_encoder(name: object) -> bool:
    """Such a cache or mask does not grow as a decoder runs."""
    return bool(re.search(r"\b(encoder|enc|cross|memory)\b", words(name)))


class Readers:
    """What a net does with its inputs. A saved graph has no nodes, and so only names to go by."""

    def __init__(self, nodes: Sequence[NetNode] = (), outputs: Collection[str] = ()) -> None:
        self._readers: defaultdict[str, list[tuple[NetNode, int]]] = defaultdict(list)
        self._outputs, self._has_filters = set(outputs), False
        for node in nested_nodes(nodes):
            self._has_filters |= node.op_type in _ON_SIGNALS
            self._outputs.update(name for subnet in node.subnets for name in subnet.outputs)
            for place, name in enumerate(node.inputs):
                self._readers[name].append((node, place))

    def role(self, label: str, name: str, dtype: DType, shape: Shape) -> Role:
        """`label` is the user's name for the tensor `name`."""
        uses = [use for each in self._forms(name) for use in self._readers[each]]
        roles = (_BY_READER.get((node.op_type, place)) for node, place in uses)
        role, text = next(filter(None, roles), None), words(label)
        is_named_cache = len(shape) > 2 and re.search(r"\b(past|cached?)\b", text)
        if (
            role is Role.CACHE
            or (is_named_cache and "mask" not in text)
            or self._grows(uses, shape)
        ):
            return Role.DATA if is_of_encoder(label) else Role.CACHE
        if role or not is_float(dtype):
            return role or next(
                (x for key, x in _BY_WORDS.items() if re.search(key, text)), Role.DATA
            )
        if re.search(r"\bmasks?\b", text):
            return Role.MASK
        if not shape or (len(shape) == 1 and shape[0] in range(_MOST_FACTORS + 1)):
            return Role.FACTORS
        if len(shape) < 3 and re.search(r"\b(style|voice|speaker|spk|embeddings?|ref s)\b", text):
            return Role.EMBEDDING
        is_named_signal = re.search(r"\b(audio|wav|wave|waveforms?|speech|input values)\b", text)
        is_one_channel = len(shape) < 4 and all(n == 1 for n in shape[1:-1])
        is_long = not isinstance(shape[-1], int) and (len(shape) > 1 or is_named_signal)
        is_signal = is_one_channel and is_long and (self._has_filters or is_named_signal)
        return Role.SIGNAL if is_signal else Role.DATA

    def _forms(self, name: str) -> list[str]:
        def passed_to(name: str) -> list[str]:
            uses = self._readers[name]
            return [x for n, at in uses if n.op_type in _PASSING and not at for x in n.outputs]

        return post_order([name], passed_to)

    def _grows(self, uses: Sequence[tuple[NetNode, int]], shape: Shape) -> bool:
        """Whether it is joined to something new, and both read again and handed back."""
        joined = [x for n, at in uses if n.op_type == "Concat" and not at for x in n.outputs]
        return len(shape) > 2 and any(
            not self._outputs.isdisjoint(forms := self._forms(each))
            and any(n.op_type not in _PASSING for x in forms for n, _ in self._readers[x])
            for each in joined
        )


def has_cache(ports: Mapping[str, Port]) -> bool:
    return any(port.role is Role.CACHE for port in ports.values())
