"""Compiles and loads functions, each only once while it is in use or among the most recent."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from cachetools import LRUCache

from ngraph_ir import progress
from ngraph_ir.forking import make_lock
from ngraph_ir.transformers.gpu.card import Card
from ngraph_ir.transformers.gpu.code.routines import Function
from ngraph_ir.transformers.gpu.code.writer import translation_unit

# Each translation unit has a fixed cost, but several can be compiled side by side.
_FUNCTIONS_PER_UNIT = 48
_RECENT_FUNCTIONS = 4096


class Module:
    def __init__(self, card: Card, code: Any, functions: list[Function]) -> None:
        with card.turn() as driver:
            self.handles = driver.load(code, functions)
        card.when_idle(self, partial(driver.unload, self.handles))


_Key = tuple[Card, str]
_lock = make_lock()
_in_use: weakref.WeakValueDictionary[_Key, Module] = weakref.WeakValueDictionary()
_recent: LRUCache[_Key, Module] = LRUCache(_RECENT_FUNCTIONS)


def load(card: Card, functions: Iterable[Function]) -> tuple[dict[str, Module], int]:
    """The module of each function by its name, and how many functions no cache had."""
    wanted, compiled = {function.name: function for function in functions}, 0
    with _lock:
        modules = {name: known for name in wanted if (known := _in_use.get((card, name)))}
        new = [function for name, function in wanted.items() if name not in modules]
        units = [
            new[at : at + _FUNCTIONS_PER_UNIT] for at in range(0, len(new), _FUNCTIONS_PER_UNIT)
        ]
        codes = []
        with progress.stage("compiling kernels", len(new)) as stage, ThreadPoolExecutor() as pool:
            results = pool.map(card.driver.compile, map(translation_unit, units))
            for unit, result in zip(units, results, strict=True):
                codes.append(result)
                stage.done += len(unit)
        for unit, (code, was_stored) in zip(units, codes, strict=True):
            module = Module(card, code, unit)
            modules |= dict.fromkeys(module.handles, module)
            compiled += 0 if was_stored else len(unit)
        for name, module in modules.items():
            _in_use[card, name] = _recent[card, name] = module
    return modules, compiled
