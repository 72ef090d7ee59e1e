"""Which stored tensors are trained, and the op that stands for each."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.net import Net
from ngraph_ir.importers.nodes import Weight, nested_nodes
from ngraph_ir.importers.positional import constant, stored
from ngraph_ir.importers.uses import NO_USE, Use, Uses
from ngraph_ir.op_graph.dtypes import Array, is_float
from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.transformers.changes import changed_tensors, epoch

# The names of all that is trained, or for some names whether they are.
Trainable: TypeAlias = Iterable[str] | Mapping[str, bool]

# Uses that make no tensor a weight, and what a tensor is that has no others.
_UNTRAINED = {
    Use.STATISTIC: "running statistic",
    Use.EXPONENT: "exponent",
    Use.FROZEN: "gets no gradient",
    Use.SETTING: "setting",
}
_NEVER_TRAINED = Use.STATISTIC | Use.EXPONENT | Use.FROZEN | Use.SETTING
# A score that is this far down has no share in a softmax.
_BLOCKING = 20
# Masks go this far, and a learned bias that does repeats no value.
_FAR = 1e4
_BEYOND_LEARNING = 1e9
_SAMPLE = 1024


class Role(NamedTuple):
    kind: Literal["variable", "state", "constant"]
    # Why it is not trained.
    reason: str = ""


class Weights:
    """One op for each weight, shared by every translation of a net."""

    _unwritten_in: object = None

    def __init__(self, net: Net, trainable: Trainable | None = None) -> None:
        self._net = net
        self._ops: dict[Weight, Op] = {}
        self._roles: dict[Weight, Role] = {}
        self._leaves_out_the_rest = trainable is not None and not isinstance(trainable, Mapping)
        # What `trainable` says, by the names that the nodes use.
        self.chosen: dict[str, bool] = {}
        if isinstance(trainable, Mapping):
            self._choose(trainable)
        elif trainable is not None:
            if not isinstance(trainable, Iterable):
                raise TypeError(f"trainable= takes names, or a dict of bools, not {trainable!r}")
            names = [trainable] if isinstance(trainable, str) else trainable
            self._choose(dict.fromkeys(names, True))

    @cached_property
    def _all(self) -> dict[str, Weight]:
        weights = dict(self._net.weights)
        for node in nested_nodes(self._net.nodes):
            for subnet in node.subnets:
                weights |= subnet.weights
        return weights

    @cached_property
    def _uses(self) -> Uses:
        return Uses(self._net, self._all)

    def _choose(self, choices: Mapping[str, bool]) -> None:
        by_label = {self._net.label(name): name for name in self._all}
        for label, is_trained in choices.items():
            name = by_label.get(label) or self._net.resolve(label)
            if name not in self._all:
                raise ModelError(
                    f"trainable= names {label!r}, which is no stored tensor of the model\n"
                    f"  hint: {did_you_mean(label, by_label)}"
                )
            dtype = self._all[name].value.dtype
            if is_trained and not is_float(dtype):
                raise ModelError(f"{label!r} cannot be trained: it holds {dtype}")
            if is_trained and self._uses[name] == Use.SETTING:
                raise ModelError(f"{label!r} cannot be trained: it is a setting of an op")
            self.chosen[name] = bool(is_trained)

    def role(self, name: str, weight: Weight) -> Role:
        if weight not in self._roles:
            role = Role("variable") if self.chosen.get(name) else self._own_role(name, weight)
            is_wanted = self.chosen.get(name, not self._leaves_out_the_rest)
            if role.kind == "variable" and not is_wanted:
                role = Role("state", "left out by trainable=")
            self._roles[weight] = role
        return self._roles[weight]

    def _own_role(self, name: str, weight: Weight) -> Role:
        value, declared = weight.value, weight.declared
        if not is_float(value.dtype):
            return Role(
                "constant" if declared in (None, "constant", "fill") else "state", "no floats"
            )
        if declared == "constant" or (declared is None and not value.ndim):
            return Role("constant", "constant")
        if declared == "statistic":
            return Role("state", "state")
        uses = self._uses[name]
        if Use.SCALED in uses:
            uses &= ~Use.SCALED
            uses |= NO_USE if uses == Use.EXPONENT else Use.FACTOR
        if declared == "fill" and Use.BIAS not in uses and uses != Use.STATISTIC:
            return Role("constant", "filler")
        if declared is None and uses == Use.SETTING:
            return Role("constant", "setting")
        if uses and uses in _NEVER_TRAINED and (declared != "trainable" or Use.STATISTIC in uses):
            return Role("state", next(why for use, why in _UNTRAINED.items() if use in uses))
        reason = declared != "trainable" and _kind_by_values(value, uses & ~_NEVER_TRAINED)
        return Role("state", reason) if reason else Role("variable")

    def op(self, name: str, weight: Weight) -> Op:
        if weight not in self._ops:
            kind, value = self.role(name, weight).kind, weight.value
            op = constant(value) if kind == "constant" else stored(value, kind == "variable")
            self._ops[weight] = op.named(self._net.label(name))
        return self._ops[weight]

    def is_state(self, op: Op) -> bool:
        return op._is_state

    @property
    def are_unwritten(self) -> bool:
        if self._unwritten_in is (now := epoch.now):
            return True
        if any(op in changed_tensors for op in list(self._ops.values())):
            return False
        self._unwritten_in = now
        return True


class FrozenWeights:
    """For one translation of a plain call: the weights that nothing has written are constants."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self.chosen = weights, weights.chosen
        self._ops: dict[Weight, Op] = {}
        self._sources: dict[Op, tuple[str, Weight]] = {}
        self._current_in: object = None

    def op(self, name: str, weight: Weight) -> Op:
        if self._is_written(weight):
            return self._weights._ops[weight]
        if weight not in self._ops:
            value, own = weight.value, self._weights._ops.get(weight)
            if own is not None and isinstance(own._primitive, Storage):
                value = own._primitive.first_value(own.axes)  # A copy has its original's values.
            self._ops[weight] = constant(value)
            # Not `named`, which would take the name from the variable of this weight.
            self._ops[weight]._asked_name = self._weights._net.label(name)
            self._sources[self._ops[weight]] = name, weight
        return self._ops[weight]

    def is_state(self, op: Op) -> bool:
        """Whether it is, or stands for, a tensor that can change."""
        source = self._sources.get(op)
        return op._is_state if source is None else self._weights.role(*source).kind != "constant"

    @property
    def is_current(self) -> bool:
        now = epoch.now
        if self._current_in is not now and not any(map(self._is_written, self._ops)):
            self._current_in = now
        return self._current_in is now

    def _is_written(self, weight: Weight) -> bool:
        op = self._weights._ops.get(weight)
        return op is not None and op in changed_tensors


def _kind_by_values(values: Array, uses: Use) -> str | None:
    """Whether they are a mask or a filler. Zero biases and gains of one are neither."""
    if not values.size or _are_plainly_learned(values):
        return None
    with np.errstate(invalid="ignore"):
        low, high = float(values.min()), float(values.max())
    if low == high and uses and uses in (Use.FILLER | Use.EPSILON if low > 0 else Use.FILLER):
        return "filler"
    if values.size == 1 and Use.SCALE in uses and _is_root_of_a_width(low):
        return "scale of attention"
    if not (math.isfinite(low) and math.isfinite(high)) or low <= -_BEYOND_LEARNING:
        return "filler" if low == high else "mask"
    lows, highs = (np.count_nonzero(values == bound) for bound in (low, high))
    # What the other value is, if there are just two and one of them is 0.
    step = low + high if lows + highs == values.size and 0 in (low, high) else 0
    if Use.LAYER in uses:
        return "mask" if step <= -_FAR or (step == 1 and _is_triangle(values)) else None
    if low == high:
        return "filler" if abs(low) >= _FAR and (Use.FACTOR in uses or lows > 1) else None
    is_gate = Use.FACTOR in uses and (step == 1 or (step != 0 and min(lows, highs) > 1))
    # It is added, or subtracted, and every value but zero blocks.
    is_blocking = (high == 0 and not ((values < 0) & (values > -_BLOCKING)).any()) or (
        step >= _BLOCKING and (highs > 1 or step >= _FAR)
    )
    return "mask" if is_gate or is_blocking or (low <= -_FAR and lows > 1) else None


def _is_triangle(values: Array) -> bool:
    """Whether they are the ones of a causal mask. An identity may well be a first value."""
    if values.ndim < 2 or min(values.shape[-2:]) < 3:
        return False
    shapes = [np.tri(values.shape[-2], values.shape[-1], k, bool) for k in (-1, 0)]
    return any((values == each).all() or (values != each).all() for each in shapes)


def _is_root_of_a_width(scale: float) -> bool:
    """Whether it is the square root or the fourth root of a whole number, or one over that."""
    if not 1 / 64 <= scale <= 64 or scale == 1:
        return False
    widths = (max(scale, 1 / scale) ** power for power in (2, 4))
    return any(
        width <= 4096 and math.isclose(width, round(width), rel_tol=1e-6) for width in widths
    )


def _are_plainly_learned(values: Array) -> bool:
    """By a sample, so that large weights are not read whole."""
    if values.size < 64 * _SAMPLE:
        return False
    sample = values.flat[:: values.size // _SAMPLE | 1].astype(np.float64)
    return bool((abs(sample) < _FAR).all()) and len(np.unique(sample)) > _SAMPLE // 8
