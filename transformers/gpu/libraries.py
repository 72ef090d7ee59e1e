"""NVIDIA's shared libraries, of which so few functions are used that ctypes binds them."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib


class Library:
    """Each function of `prototypes` returns a status, which `explain` puts in words."""

    def __init__(self, name: str, prototypes: Mapping[str, Sequence[Any]], explain: str) -> None:
        self._library = ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
        self._explain = self._library[explain]
        self._explain.argtypes, self._explain.restype = [ctypes.c_int], ctypes.c_char_p
        self._functions = {symbol: self._library[symbol] for symbol in prototypes}
        for symbol, function in self._functions.items():
            function.argtypes = prototypes[symbol]

    def call(self, symbol: str, *arguments: Any) -> None:
        if status := self._functions[symbol](*arguments):
            raise RuntimeError(f"{symbol} failed: {self._explain(status).decode()}")
