"""Optimisers: from a cost to the op that takes one step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypedDict, Unpack

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.nn.gradients import Variables, gradients_of, listed, within_norm
from ngraph_ir.nn.precision import in_dtype, widened
from ngraph_ir.nn.rates import Rate, rate_at, settled
from ngraph_ir.nn.settings import Number, fraction, not_negative
from ngraph_ir.nn.step import Slots, Step, StepCounts
from ngraph_ir.op_graph.dtypes import FLOAT32
from ngraph_ir.op_graph.source import in_scope
from ngraph_ir.saving import optimizer_state

# The usual rates are at most this, and the usual decays far above it.
_LARGEST_USUAL_RATE = 0.1


class Options(TypedDict, total=False):
    """The keywords that every optimiser takes."""

    iteration: float | ng.Op
    gradient_clip_norm: float | None
    gradient_clip_value: float | None
    weight_clip_value: float | None


class LearningRateOptimizer:
    """The base of the optimisers.

    If `iteration` is a number, a schedule counts its steps from there, in state of that name.
    """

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
        self._slots = Slots()
        self._count: ng.Op | None = None
        if isinstance(iteration, Number):
            name = f"{type(self).__name__}/iteration"
            self._count = iteration = self._slots.iteration(name, iteration)
        self._rate = settled(learning_rate)
        rate_at(self._rate, iteration)  # Bad settings are refused where they are given.
        self.iteration = iteration
        self.gradient_clip_norm = gradient_clip_norm
        self.gradient_clip_value = gradient_clip_value
        self.weight_clip_value = weight_clip_value

    @property
    def lrate(self) -> ng.Op:
        """The op for the next step's rate."""
        rate = rate_at(self._rate, self.iteration)
        return rate if rate.is_persistent and not rate.is_constant else in_dtype(rate, FLOAT32)

    def __call__(self, cost: ng.Op, variables: Variables = None) -> ng.Op:
        """An op that takes one step, and has the value of `cost` from before it.

        The gradient is that of the total of `cost`, divided by the length of N if it has N.
        A variable that it does not reach is left alone. All the steps that one optimiser builds
        share its state.
        """
        with in_scope(type(self).__name__):
            return self._step(cost, listed(cost, variables))

    def _step(self, cost: ng.Op, weights: list[ng.Op]) -> ng.Op:
        gradients = within_norm(gradients_of(cost, weights), self.gradient_clip_norm)
        # Slots are made in the order of `weights`, by which format 1 tells equal names apart.
        steps = [Step(w, self._slots, self._initial_state()) for w in weights]
        taken = {
            step: _clamped(gradients[step.w], self.gradient_clip_value)
            for step in steps
            if step.w in gradients
        }
        # Built for each step, so that it reads the count that earlier steps of a call have left.
        rate = rate_at(self._rate, self.iteration)
        updates = {count: count + 1 for count in ng.Op.ordered_ops(rate) if count is self._count}
        for step, moved in self._moved(taken, rate, weights).items():
            updates |= step.finished(_clamped(moved, self.weight_clip_value))
        before = ng.value_of(cost)
        # The writes are unordered, so each reads the values from before the step.
        writes = [ng.assign(tensor, value) for tensor, value in updates.items()]
        idle = [step for step in steps if step not in taken]
        unused = [slot for step in idle for slot in step.slots.values()]
        optimizer_state.retired[writes[0]._primitive] = [*unused, *self._former_counts(weights)]
        # Listing the idle variables keeps them among what is saved with the step.
        return ng.sequential([ng.doall([before, *(step.w for step in idle), *writes]), before])

    def _initial_state(self) -> dict[str, float]:
        """The role and the first value of each tensor that is kept for a variable."""
        return {}

    def _former_counts(self, weights: list[ng.Op]) -> list[ng.Op]:
        """The counts of steps that a file of format 1 holds for these variables."""
        return []

    def _moved(
        self, gradients: Mapping[Step, ng.Op], rate: ng.Op, weights: list[ng.Op]
    ) -> dict[Step, ng.Op]:
        """The value after the step of each of `weights` that has a gradient."""
        return {
            step: step.less(self._descent(step, g, in_dtype(rate, g.dtype)))
            for step, g in gradients.items()
        }

    def _descent(self, step: Step, g: ng.Op, rate: ng.Op) -> ng.Op:
        """What is subtracted from the variable."""
        return rate * g


def _clamped(x: ng.Op, limit: float | None) -> ng.Op:
    return x if limit is None else ng.clip(x, -limit, limit)


def _is_zero(coefficient: float | ng.Op) -> bool:
    return not isinstance(coefficient, ng.Op) and coefficient == 0


def _velocity(momentum: float) -> dict[str, float]:
    return {} if _is_zero(momentum) else {"velocity": 0.0}


def _decayed(g: ng.Op, step: Step, wdecay: float) -> ng.Op:
    return g if _is_zero(wdecay) else g + wdecay * step.start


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
        self.momentum_coef = fraction("momentum_coef", momentum_coef)
        self.wdecay = not_negative("wdecay", wdecay)
        self.nesterov = nesterov

    def _initial_state(self) -> dict[str, float]:
        return _velocity(self.momentum_coef)

    def _descent(self, step: Step, g: ng.Op, rate: ng.Op) -> ng.Op:
        plain, momentum = rate * _decayed(g, step, self.wdecay), self.momentum_coef
        if _is_zero(momentum):
            return plain
        velocity = step.advance("velocity", lambda v: momentum * v + plain)
        return momentum * velocity + plain if self.nesterov else velocity


class RMSProp(LearningRateOptimizer):
    """Divides the gradient by the root of a running mean of its square, which starts at 1.

    The rate is 2e-3 unless it is given.
    """

    def __init__(
        self,
        decay_rate: float = 0.95,
        learning_rate: Rate | None = None,
        epsilon: float = 1e-6,
        wdecay: float = 0.0,
        momentum_coef: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        is_small = isinstance(decay_rate, Number) and 0 < decay_rate <= _LARGEST_USUAL_RATE
        if isinstance(decay_rate, Mapping) or (is_small and learning_rate is None):
            raise ng.GraphError.at_source(
                f"the first argument of RMSProp is decay_rate, but {decay_rate} looks like a rate",
                hint="write RMSProp(learning_rate=...); for such a decay, give both",
            )
        super().__init__(2e-3 if learning_rate is None else learning_rate, **options)
        self.decay_rate = fraction("decay_rate", decay_rate)
        self.epsilon = not_negative("epsilon", epsilon)
        self.wdecay = not_negative("wdecay", wdecay)
        self.momentum_coef = fraction("momentum_coef", momentum_coef)

    def _initial_state(self) -> dict[str, float]:
        return {"square": 1.0, **_velocity(self.momentum_coef)}

    def _descent(self, step: Step, g: ng.Op, rate: ng.Op) -> ng.Op:
        square = step.advance("square", _towards(g * g, self.decay_rate))
        plain = rate * _decayed(g / ng.sqrt(square + self.epsilon), step, self.wdecay)
        if _is_zero(self.momentum_coef):
            return plain
        return step.advance("velocity", lambda v: self.momentum_coef * v + plain)


def _towards(sample: ng.Op, decay: float) -> Callable[[ng.Op], ng.Op]:
    return lambda average: decay * average + (1 - decay) * sample


class Adagrad(LearningRateOptimizer):
    """`s += g ** 2`; `w -= lr * g / sqrt(s + epsilon)`."""

    def __init__(
        self, learning_rate: Rate = 1e-3, epsilon: float = 1e-8, **options: Unpack[Options]
    ) -> None:
        super().__init__(learning_rate, **options)
        self.epsilon = not_negative("epsilon", epsilon)

    def _initial_state(self) -> dict[str, float]:
        return {"square": 0.0}

    def _descent(self, step: Step, g: ng.Op, rate: ng.Op) -> ng.Op:
        root = ng.sqrt(step.advance("square", lambda s: s + g * g) + self.epsilon)
        # Without a gradient an element stays, whatever its sum is, so a step need not read it.
        return rate * g / ng.where(ng.equal(g, 0), 1, root)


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
        self.beta_1 = fraction("beta_1", beta_1, below_one=True)
        self.beta_2 = fraction("beta_2", beta_2, below_one=True)
        self.epsilon = not_negative("epsilon", epsilon)
        self._counts: dict[ng.Op, StepCounts] = {}

    def _initial_state(self) -> dict[str, float]:
        return {"mean": 0.0, "square": 0.0}

    def _former_counts(self, weights: list[ng.Op]) -> list[ng.Op]:
        return [self._counts[w].former for w in weights]

    def _moved(
        self, gradients: Mapping[Step, ng.Op], rate: ng.Op, weights: list[ng.Op]
    ) -> dict[Step, ng.Op]:
        if new := [w for w in weights if w not in self._counts]:
            self._counts |= dict.fromkeys(new, StepCounts(new, self._slots))
        corrections = {}
        for counts in dict.fromkeys(self._counts[step.w] for step in gradients):
            t = ng.cast(ng.maximum(counts.advance(gradients), 1), np.float64)
            root = ng.sqrt(1 - self.beta_2**t)
            corrections[counts] = rate * root / (1 - self.beta_1**t), root
        moved = {}
        for step, g in gradients.items():
            counts = self._counts[step.w]
            size, root = (counts.of(step.w, in_dtype(x, g.dtype)) for x in corrections[counts])
            mean = step.advance("mean", _towards(g, self.beta_1))
            square = step.advance("square", _towards(g * g, self.beta_2))
            change = size * mean / (ng.sqrt(square) + self._floor(root))
            moved[step] = self._start(step, rate) - change
        return moved

    def _start(self, step: Step, rate: ng.Op) -> ng.Op:
        return step.start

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
        self.wdecay = not_negative("wdecay", wdecay)
        self.decays = decays

    def _start(self, step: Step, rate: ng.Op) -> ng.Op:
        if self.decays is not None and not self.decays(step.w):
            return step.start
        return in_dtype(1 - rate * self.wdecay, step.start.dtype) * step.start

    def _floor(self, correction: ng.Op) -> ng.Op | float:
        return self.epsilon * correction


class CommonSGDOptimizer:
    """Plain descent on a scalar cost."""

    def __init__(self, lr_params: Rate) -> None:
        self._optimizer = LearningRateOptimizer(lr_params)

    @property
    def lrate(self) -> ng.Op:
        return self._optimizer.lrate

    def get_iter_buffer(self) -> ng.Op:
        """The count of a schedule's steps. As a parameter of a computation, each call sets it."""
        return self._optimizer.iteration

    def minimize(self, cost: ng.Op, variables: Variables) -> ng.Op:
        """The op for `w -= lr * deriv(cost, w)`, with no division by the batch size."""
        return ng.doall([self._optimizer(ng.sum(widened(cost), out_axes=()), variables)])
