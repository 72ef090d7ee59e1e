"""The update rule of each optimiser."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.nn.gradients import Variables
from ngraph_ir.nn.optimizer import LearningRateOptimizer, Options
from ngraph_ir.nn.precision import in_dtype, widened
from ngraph_ir.nn.rates import Rate
from ngraph_ir.nn.settings import Number
from ngraph_ir.nn.step import Counts, Step, StepCounts

# The usual rates are at most this, and the usual decays far above it.
_LARGEST_USUAL_RATE = 0.1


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
        self.momentum_coef = momentum_coef
        self.wdecay = wdecay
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
        self.decay_rate = decay_rate
        self.epsilon = epsilon
        self.wdecay = wdecay
        self.momentum_coef = momentum_coef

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
        self.epsilon = epsilon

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
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self._counts: dict[ng.Op, StepCounts] = {}

    def _initial_state(self) -> dict[str, float]:
        return {"mean": 0.0, "square": 0.0}

    def _former_counts(self, weights: list[ng.Op]) -> list[ng.Op]:
        return [self._counts[w].former for w in weights]

    def _step_counts(self, weights: list[ng.Op]) -> Mapping[ng.Op, Counts]:
        if new := [w for w in weights if w not in self._counts]:
            self._counts.update(dict.fromkeys(new, StepCounts(new, self._slots)))
        return self._counts

    def _moved(
        self, gradients: Mapping[Step, ng.Op], rate: ng.Op, taken: Mapping[ng.Op, Counts]
    ) -> dict[Step, ng.Op]:
        corrections = {}
        for counts in dict.fromkeys(taken[step.w] for step in gradients):
            t = ng.cast(ng.maximum(counts.advance(gradients), 1), np.float64)
            root = ng.sqrt(1 - self.beta_2**t)
            corrections[counts] = rate * root / (1 - self.beta_1**t), root
        moved = {}
        for step, g in gradients.items():
            counts = taken[step.w]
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
        self.wdecay = wdecay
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

    @property
    def learning_rate(self) -> Rate:
        return self._optimizer.learning_rate

    def __setattr__(self, name: str, value: Any) -> None:
        """Its settings are those of the optimiser that does the work."""
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._optimizer, "learning_rate" if name == "lr_params" else name, value)

    def get_iter_buffer(self) -> ng.Op:
        """The count of a schedule's steps. As a parameter of a computation, each call sets it."""
        return self._optimizer.iteration

    def minimize(self, cost: ng.Op, variables: Variables) -> ng.Op:
        """The op for `w -= lr * deriv(cost, w)`, with no division by the batch size."""
        return ng.doall([self._optimizer(ng.sum(widened(cost), out_axes=()), variables)])
