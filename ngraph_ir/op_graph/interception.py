"""The one place where calls of public ops can be taken over, to compute on tensors at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

P = ParamSpec("P")
Result = TypeVar("Result")

Handler: TypeAlias = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


def _just_build(build: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return build(*args, **kwargs)


_handler: Handler = _just_build


def set_handler(handler: Handler) -> None:
    global _handler
    _handler = handler


def intercepted(build: Callable[P, Result]) -> Callable[P, Result]:
    """For a public function that gives a tree of ops. `constructor` includes it."""

    @functools.wraps(build)
    def call(*args: Any, **kwargs: Any) -> Result:
        return _handler(build, args, kwargs)

    return call
