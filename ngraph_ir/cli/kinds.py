"""What each free dimension of a model's inputs stands for, such as a batch or an image's side."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping

from ngraph_ir.cli.roles import Port, Role, has_cache, is_of_encoder, words


class Kind(enum.Enum):
    """Each has its usual lengths. The first is tried first, and the later ones serve models with
    small tables of positions, or that take one size only. A name that several dimensions have is
    of the first of their kinds."""

    BATCH = (1,)
    PAST = (127, 31, 7, 1)
    SAMPLES = (16000, 4096, 512)
    CHANNELS = (3,)
    SIDE = (224, 227, 299, 256, 384, 512, 640, 128, 96, 64, 32, 28)
    # The tokens that a decoder with a cache takes. Equal lists would make two kinds one.
    NEW = (1, 1)
    SEQUENCE = (128, 32, 8, 2, 1)
    FEATURES = (64,)
    # The past and the new tokens together.
    TOTAL = ()


# None is a length that the file fixes.
Kinds = dict[str, list[Kind | None]]

_BY_WORDS = {
    r"\bbatch|^(n|b|bs)$": Kind.BATCH,
    r"\bchannels?\b|^c$": Kind.CHANNELS,
    r"\b(height|width|rows|cols)\b|^[hw]$": Kind.SIDE,
    r"\b(seq|sequence|tokens|time|frames|len|length|past)\b|^t$": Kind.SEQUENCE,
}


def kinds_of(ports: Mapping[str, Port], is_channels_last: bool) -> Kinds:
    is_decoder = has_cache(ports)
    found = {
        name: _Input(name, port, is_decoder, is_channels_last).kinds()
        for name, port in ports.items()
    }
    return _shared(ports, found)


class _Input:
    def __init__(self, name: str, port: Port, is_decoder: bool, is_channels_last: bool) -> None:
        self._name, self._role, self._shape = name, port.role, port.declared
        self._is_decoder, self._is_channels_last = is_decoder, is_channels_last
        self._named = list(map(_named_kind, self._shape))
        free = [place for place, n in enumerate(self._shape) if not isinstance(n, int)]
        is_sequence = len(self._shape) == 1 and port.role in (Role.SIGNAL, Role.POSITIONS)
        if 0 in free and not (Kind.BATCH in self._named or self._named[0] or is_sequence):
            self._named[0] = Kind.BATCH
        # Those that are no batch.
        self._free = [place for place in free if self._named[place] is not Kind.BATCH]

    def kinds(self) -> list[Kind | None]:
        return [self._kind(at) if at in self._free else x for at, x in enumerate(self._named)]

    def _kind(self, place: int) -> Kind:
        rank, named, is_encoders = len(self._shape), self._named[place], is_of_encoder(self._name)
        if self._role is Role.SIGNAL:
            return Kind.SAMPLES
        if self._role is Role.CACHE:
            return Kind.PAST if place == self._cached_along() else Kind.FEATURES
        if self._is_decoder and is_encoders and rank > 3:
            return Kind.SEQUENCE if place == self._cached_along() else Kind.FEATURES
        if named and named is not Kind.SEQUENCE and rank > 2:
            return named
        if self._is_image() and named is None:
            is_channel = place == (rank - 1 if self._is_channels_last else 1)
            return Kind.CHANNELS if is_channel and len(self._free) > 2 else Kind.SIDE
        if not self._is_decoder or is_encoders or is_of_encoder(self._shape[place]):
            return Kind.SEQUENCE
        if "mask" in words(self._name) and place == rank - 1:
            return Kind.TOTAL
        return Kind.NEW if place == self._free[0] else Kind.FEATURES

    def _cached_along(self) -> int:
        told = [place for place in self._free if self._named[place] is Kind.SEQUENCE]
        return (told or self._free)[0] if told or len(self._free) == 1 else len(self._shape) - 2

    def _is_image(self) -> bool:
        is_one = len(self._shape) == 3 and len(self._free) == 2 and 3 in self._shape
        return self._role is Role.DATA and (len(self._shape) > 3 or is_one)


def _named_kind(symbol: object) -> Kind | None:
    text = words(symbol)
    return next((kind for key, kind in _BY_WORDS.items() if re.search(key, text)), None)


def _shared(ports: Mapping[str, Port], found: Kinds) -> Kinds:
    """Dimensions of one name get one kind, and a signal's mask is as long as the signal."""
    by_name: dict[object, Kind] = {}
    for name, port in ports.items():
        for symbol, kind in zip(port.declared, found[name], strict=True):
            if kind and isinstance(symbol, str):
                by_name[symbol] = min(kind, by_name.get(symbol, kind), key=list(Kind).index)
    has_signal = any(Kind.SAMPLES in kinds for kinds in found.values())

    def shared(role: Role, symbol: object, own: Kind | None) -> Kind | None:
        kind = by_name.get(symbol, own)
        if has_signal and role is Role.MASK and kind is Kind.SEQUENCE:
            return Kind.SAMPLES
        # Files misname a mask's length. With the cache's name, though, both span one buffer.
        return own if own is Kind.TOTAL and kind is not Kind.PAST else kind

    return {
        name: [shared(port.role, *each) for each in zip(port.declared, found[name], strict=True)]
        for name, port in ports.items()
    }
