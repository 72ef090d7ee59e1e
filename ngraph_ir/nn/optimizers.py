"""Optimisers: from a cost to the op that takes one step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict, Unpack

import numpy as np

import ngraph_ir as ng
from ngraph_ir.nn.precision import in_dtype, storage_dtype, widened
from ngraph_ir.nn.rates import Rate, rate_at
from ngraph_ir.op_graph.dtypes import FLOAT32
from ngraph_ir.op_graph.source import in_scope

Variables: TypeAlias = "ng.Op | Iterable[ng.Op] | Mapping[Any, ng.Op] | None"


class Options(TypedDict, total=False):
    """The keywords that every optimiser takes."""

    iteration: float | ng.Op
    gradient_clip_norm: float | None
    gradient_clip_value: float | None
    weight_clip_value: float | None


class Step:
    """The writes of one step. They are unordered, so each reads the values from before it."""

    def __init__(self, slots: dict[tuple[ng.Op, str], ng.Op]) -> None:
        self._slots = slots
        self.writes: list[ng.Op] = []

    def advance(
        self, w: ng.Op, role: str, rule: Callable[[ng.Op], ng.Op], initial: float = 0.0
    ) -> ng.Op:
        """Replace the state that is kept for `w` by `rule` of it, and give the new value."""
        if (w, role) not in self._slots:
            with w._origin():
                dtype, name = storage_dtype(w.dtype), _state_name(w, role)
                self._slots[w, role] = ng.persistent_tensor(w.axes, dtype, initial, name=name)
        slot = self._slots[w, role]
        value = rule(slot)
        self.writes.append(ng.assign(slot, value))
        return value


def _state_name(w: ng.Op, role: str) -> str:
    # The name that was asked for is the same in every process; `w.name` may have a suffix.
    return f"{w._asked_name or 'variable'}/{role}"


def _listed(cost: ng.Op, variables: Variables) -> list[ng.Op]:
    if variables is None:
        variables = cost.variables()
    elif isinstance(variables, ng.Op):
        variables = [variables]
    elif isinstance(variables, Mapping):
        variables = variables.values()
    if not (listed := list(ng.OrderedSet(variables))):
        raise ng.GraphError.at_source("there is no variable to train", [cost])
    return listed


class LearningRateOptimizer:
    """The base of the optimisers. `lrate` is the op for the rate at `iteration`."""

    def __init__(
        self,
        learning_rate: Rate,
        iteration: float | ng.Op = 0,
        *,
        gradient_clip_norm: float | None = None,
        gradient_clip_value: float | None = None,
        weight_clip_value: float | None = None,
    ) -> None:
        for limit in gradient_clip_norm, gradient_clip_value, weight_clip_value:
            if isinstance(limit, int | float) and not limit > 0:
                raise ng.GraphError.at_source(
                    f"a limit to clip at is positive or None, not {limit}"
                )
        self._exact_rate = rate_at(learning_rate, iteration)
        is_given = self._exact_rate.is_persistent and not self._exact_rate.is_constant
        self.lrate = self._exact_rate if is_given else in_dtype(self._exact_rate, FLOAT32)
        self.iteration = iteration
        self.gradient_clip_norm = gradient_clip_norm
        self.gradient_clip_value = gradient_clip_value
        self.weight_clip_value = weight_clip_value
        self._slots: dict[tuple[ng.Op, str], ng.Op] = {}

    def __call__(self, cost: ng.Op, variables: Variables = None) -> ng.Op:
        """An op that takes one step, and has the value of `cost` from before it.

        The gradient is that of the total of `cost`, divided by the length of N if it has N.
        All the steps that one optimiser builds share its state.
        """
        with in_scope(type(self).__name__):
            return self._step(cost, _listed(cost, variables))

    def _step(self, cost: ng.Op, weights: list[ng.Op]) -> ng.Op:
        objective = ng.sum(widened(cost), out_axes=())
        if cost.axes.batch_axis() is not None:
            objective = objective / ng.batch_size(cost)
        gradients = self._clipped(weights, [widened(g) for g in ng.deriv(objective, weights)])
        step = Step(self._slots)
        for w, moved in self._moved(step, dict(zip(weights, gradients, strict=True))).items():
            step.writes.append(ng.assign(w, _clamped(moved, self.weight_clip_value)))
        before = ng.value_of(cost)
        return ng.sequential([ng.doall([before, *step.writes]), before])

    def _moved(self, step: Step, gradients: Mapping[ng.Op, ng.Op]) -> dict[ng.Op, ng.Op]:
        """Each variable's value after the step."""
        return {
            w: widened(w) - self._descent(step, w, g, in_dtype(self._exact_rate, g.dtype))
            for w, g in gradients.items()
        }

    def _descent(self, step: Step, w: ng.Op, g: ng.Op, rate: ng.Op) -> ng.Op:
        """What is subtracted from `w`."""
        return rate * g

    def _clipped(self, weights: list[ng.Op], gradients: list[ng.Op]) -> list[ng.Op]:
        if (limit := self.gradient_clip_norm) is not None:
            first, *others = map(_squared_norm, weights, gradients)
            scale = limit / ng.maximum(ng.sqrt(sum(others, first)), limit)
            gradients = [in_dtype(scale, g.dtype) * g for g in gradients]
        return [_clamped(g, self.gradient_clip_value) for g in gradients]


def _squared_norm(w: ng.Op, g: ng.Op) -> ng.Op:
    """Computed where the variable is, so that only a number has to travel."""
    return ng.squared_L2(g, out_axes=(), metadata={**w.metadata, "reduce_func": None})


def _clamped(x: ng.Op, limit: float | None) -> ng.Op:
    return x if limit is None else ng.clip(x, -limit, limit)


def _is_zero(coefficient: float | ng.Op) -> bool:
    return not isinstance(coefficient, ng.Op) and coefficient == 0


def _decayed(g: ng.Op, w: ng.Op, wdecay: float) -> ng.Op:
    return g if _is_zero(wdecay) else g + wdecay * widened(w)


class GradientDescentMomentum(LearningRateOptimizer):
    """`d = -lr * (g + wdecay * w)`; `v = mom * v + d`; `w += v`, or `mom * v + d` (Nesterov)."""

    def __init__(
        self,
        learning_rate: Rate,
        momentum_coef: float = 0.0,
        wdecay: float = 0.0,
        nesterov: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.momentum_coef = momentum_coef
        self.wdecay = wdecay
        self.nesterov = nesterov

    def _descent(self, step: Step, w: ng.Op, g: ng.Op, rate: ng.Op) -> ng.Op:
        plain, momentum = rate * _decayed(g, w, self.wdecay), self.momentum_coef
        if _is_zero(momentum):
            return plain
        velocity = step.advance(w, "velocity", lambda v: momentum * v + plain)
        return momentum * velocity + plain if self.nesterov else velocity


class RMSProp(LearningRateOptimizer):
    """Divides the gradient by the root of a running mean of its square, which starts at 1."""

    def __init__(
        self,
        decay_rate: float = 0.95,
        learning_rate: Rate = 2e-3,
        epsilon: float = 1e-6,
        wdecay: float = 0.0,
        momentum_coef: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.decay_rate = decay_rate
        self.epsilon = epsilon
        self.wdecay = wdecay
        self.momentum_coef = momentum_coef

    def _descent(self, step: Step, w: ng.Op, g: ng.Op, rate: ng.Op) -> ng.Op:
        square = step.advance(w, "square", _towards(g * g, self.decay_rate), initial=1.0)
        plain = rate * _decayed(g / ng.sqrt(square + self.epsilon), w, self.wdecay)
        if _is_zero(self.momentum_coef):
            return plain
        return step.advance(w, "velocity", lambda v: self.momentum_coef * v + plain)


def _towards(sample: ng.Op, decay: float) -> Callable[[ng.Op], ng.Op]:
    return lambda average: decay * average + (1 - decay) * sample


class Adagrad(LearningRateOptimizer):
    """`s += g ** 2`; `w -= lr * g / sqrt(s + epsilon)`."""

    def __init__(
        self, learning_rate: Rate = 1e-3, epsilon: float = 1e-8, **options: Unpack[Options]
    ) -> None:
        super().__init__(learning_rate, **options)
        self.epsilon = epsilon

    def _descent(self, step: Step, w: ng.Op, g: ng.Op, rate: ng.Op) -> ng.Op:
        return rate * g / ng.sqrt(step.advance(w, "square", lambda s: s + g * g) + self.epsilon)


class Adam(LearningRateOptimizer):
    """`w -= lr * sqrt(1 - beta_2 ** t) / (1 - beta_1 ** t) * m / (sqrt(v) + epsilon)`."""

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self._counters: dict[ng.Op, ng.Op] = {}

    def _moved(self, step: Step, gradients: Mapping[ng.Op, ng.Op]) -> dict[ng.Op, ng.Op]:
        # Variables that are first trained together share a count of their steps.
        if new := [w for w in gradients if w not in self._counters]:
            counter = ng.persistent_tensor((), np.int64, name=_state_name(new[0], "steps"))
            self._counters.update(dict.fromkeys(new, counter))
        corrections: dict[ng.Op, tuple[ng.Op, ng.Op]] = {}
        for counter in ng.OrderedSet(self._counters[w] for w in gradients):
            step.writes.append(ng.assign(counter, counter + 1))
            t = ng.cast(counter + 1, np.float64)
            root = ng.sqrt(1 - self.beta_2**t)
            corrections[counter] = self._exact_rate * root / (1 - self.beta_1**t), root
        moved = {}
        for w, g in gradients.items():
            rate, root = (in_dtype(each, g.dtype) for each in corrections[self._counters[w]])
            mean = step.advance(w, "mean", _towards(g, self.beta_1))
            square = step.advance(w, "square", _towards(g * g, self.beta_2))
            moved[w] = self._start(w) - rate * mean / (ng.sqrt(square) + self._floor(root))
        return moved

    def _start(self, w: ng.Op) -> ng.Op:
        return widened(w)

    def _floor(self, correction: ng.Op) -> ng.Op | float:
        return self.epsilon


class AdamW(Adam):
    """Adam, after `w -= lr * wdecay * w` for each variable that `decays` accepts (default: all).

    As in PyTorch, `epsilon` is added to the root of the bias-corrected second moment.
    """

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        wdecay: float = 0.01,
        decays: Callable[[ng.Op], bool] | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, **options)
        self.wdecay = wdecay
        self.decays = decays

    def _start(self, w: ng.Op) -> ng.Op:
        wide = widened(w)
        if self.decays is not None and not self.decays(w):
            return wide
        return in_dtype(1 - self._exact_rate * self.wdecay, wide.dtype) * wide

    def _floor(self, correction: ng.Op) -> ng.Op | float:
        return self.epsilon * correction


class CommonSGDOptimizer:
    """Plain descent on a scalar cost, at a rate that follows a fed iteration."""

    def __init__(self, lr_params: Rate) -> None:
        self._iteration = ng.placeholder((), initial_value=0, name="iteration")
        self._optimizer = LearningRateOptimizer(lr_params, self._iteration)
        self.lrate = self._optimizer.lrate

    def get_iter_buffer(self) -> ng.Op:
        """The placeholder for the iteration, which is 0 unless it is fed."""
        return self._iteration

    def minimize(self, cost: ng.Op, variables: Variables) -> ng.Op:
        """The op for `w -= lr * deriv(cost, w)`, with no division by the batch size."""
        return ng.doall([self._optimizer(ng.sum(widened(cost), out_axes=()), variables)])
