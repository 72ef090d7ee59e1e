"""Learning rates, as float64 ops of the iteration."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.nn.settings import not_negative
from ngraph_ir.op_graph.errors import did_you_mean

Rate: TypeAlias = "float | ng.Op | Mapping[str, Any]"


# A policy's parameters after the iteration `i` are the keys that it reads from the dict.
def _fixed(i: ng.Op, base_lr: float) -> ng.Op:
    return ng.cast(base_lr, np.float64)


def _step(i: ng.Op, base_lr: float, gamma: float, step: int) -> ng.Op:
    return base_lr * gamma ** (i // _positive("step", step))


def _schedule(
    i: ng.Op, base_lr: float, gamma: float | Iterable[float], schedule: Iterable[int]
) -> ng.Op:
    starts = list(schedule)
    factors = list(gamma) if isinstance(gamma, Iterable) else [gamma] * len(starts)
    if len(factors) != len(starts):
        raise ng.GraphError.at_source(
            f"the schedule has {len(starts)} entries, but gamma has {len(factors)}"
        )
    rate = _fixed(i, base_lr)
    for start, factor in zip(starts, factors, strict=True):
        rate = ng.where(i >= start, rate * factor, rate)
    return rate


def _exp(i: ng.Op, base_lr: float, gamma: float) -> ng.Op:
    return base_lr * gamma**i


def _inv(i: ng.Op, base_lr: float, gamma: float, power: float) -> ng.Op:
    return base_lr * (1 + gamma * i) ** -power


def _poly(i: ng.Op, base_lr: float, max_iter: int, power: float) -> ng.Op:
    return base_lr * ng.maximum(1 - i / _positive("max_iter", max_iter), 0) ** power


def _sigmoid(i: ng.Op, base_lr: float, gamma: float, step_size: int) -> ng.Op:
    return base_lr * ng.sigmoid(gamma * (i - step_size))


def _cosine(
    i: ng.Op, base_lr: float, max_iter: int, min_lr: float = 0.0, warmup_iter: int = 0
) -> ng.Op:
    span = _positive("max_iter - warmup_iter", max_iter - warmup_iter)
    angle = math.pi * ng.clip((i - warmup_iter) / span, 0, 1)
    return min_lr + (base_lr - min_lr) * (1 + ng.cos(angle)) / 2


def _provided(i: ng.Op, lr_placeholder: ng.Op) -> ng.Op:
    return ng.as_op(lr_placeholder)


_POLICIES: dict[str, Callable[..., ng.Op]] = {
    "fixed": _fixed,
    "step": _step,
    "schedule": _schedule,
    "exp": _exp,
    "inv": _inv,
    "poly": _poly,
    "sigmoid": _sigmoid,
    "cosine": _cosine,
    "provided": _provided,
}
# One dict may serve several policies, as a solver's settings do.
_KEYS = sorted(
    {"name", *(key for each in _POLICIES.values() for key in inspect.signature(each).parameters)}
    - {"i"}
)


def _positive(what: str, value: int) -> int:
    if not value > 0:
        raise ng.GraphError.at_source(f"a learning rate's {what} must be positive, not {value}")
    return value


def settled(rate: Rate) -> Rate:
    """A copy that can be read again and again, whatever becomes of the original."""
    if not isinstance(rate, Mapping):
        return rate
    return {key: list(x) if isinstance(x, Iterator | list) else x for key, x in rate.items()}


def rate_at(rate: Rate, iteration: float | ng.Op) -> ng.Op:
    """The op for a number, an op, or a dict that names a policy."""
    if not isinstance(rate, Mapping):
        not_negative("a learning rate", rate)
        return rate if isinstance(rate, ng.Op) else ng.cast(rate, np.float64)
    if (name := rate.get("name")) not in _POLICIES:
        raise ng.GraphError.at_source(
            f"a learning rate's 'name' must be that of a policy, not {name!r}",
            hint=did_you_mean(str(name), _POLICIES),
        )
    policy = _POLICIES[name]
    _iteration, *keys = inspect.signature(policy).parameters.values()
    for given in rate:
        if given not in _KEYS:
            raise ng.GraphError.at_source(
                f"no learning rate policy has the key {given!r}",
                hint=did_you_mean(str(given), _KEYS),
            )
    not_negative("base_lr", rate.get("base_lr"))
    if missing := [key.name for key in keys if key.name not in rate and key.default is key.empty]:
        raise ng.GraphError.at_source(f"the learning rate policy {name!r} needs the keys {missing}")
    i = ng.cast(iteration, np.float64)
    value = policy(i, **{key.name: rate[key.name] for key in keys if key.name in rate})
    if rate.get("min_lr"):
        value = ng.maximum(value, rate["min_lr"])
    if warmup := rate.get("warmup_iter"):
        value = value * ng.minimum((i + 1) / _positive("warmup_iter", warmup), 1)
    return value
