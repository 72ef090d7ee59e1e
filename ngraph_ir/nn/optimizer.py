"""What all optimisers share: the ways from a cost, or from gradients, to a step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from ngraph_ir import language as ng
from ngraph_ir.functional.leaves import is_array, is_number
from ngraph_ir.functional.stepping import is_recording, on_records, stepped
from ngraph_ir.functional.tensors import Tensor, tensor
from ngraph_ir.functional.tracing import is_building_graph, ops_in
from ngraph_ir.nn.gradients import (
    Gradients,
    Variables,
    checked_gradient,
    gradients_of,
    is_frozen,
    listed,
    paired,
    within_norm,
)
from ngraph_ir.nn.precision import in_dtype
from ngraph_ir.nn.rates import Rate, rate_at, settled
from ngraph_ir.nn.running import CompiledMethods, building, computes, is_graph_of_user, is_stepping
from ngraph_ir.nn.settings import Number, fraction, limit, not_negative
from ngraph_ir.nn.step import CommonCount, Counts, Slots, Step
from ngraph_ir.nn.tree_states import TreeStep, first_state
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, is_float
from ngraph_ir.op_graph.errors import did_you_mean
from ngraph_ir.op_graph.watching import Watched
from ngraph_ir.saving import optimizer_state

_SUM = "gradient_sum"


class Options(TypedDict, total=False):
    """The keywords that every optimiser takes."""

    iteration: float | ng.Op
    gradient_clip_norm: float | None
    gradient_clip_value: float | None
    weight_clip_value: float | None


def _checked_rate(what: str, rate: Rate) -> Rate:
    rate = settled(rate)
    if isinstance(rate, Number):
        return not_negative("a learning rate", rate)
    rate_at(rate, 0)
    return rate


def _checked_iteration(what: str, iteration: Any) -> ng.Op:
    if not isinstance(iteration, ng.Op):
        raise ng.GraphError.at_source(
            f"an optimiser's iteration is state, and cannot be replaced by {iteration!r}",
            hint="write transformer.set(optimiser.iteration, value)",
        )
    return iteration


# Bad settings are refused where they are given.
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "learning_rate": _checked_rate,
    "iteration": _checked_iteration,
    **dict.fromkeys(["gradient_clip_norm", "gradient_clip_value", "weight_clip_value"], limit),
    **dict.fromkeys(["momentum_coef", "decay_rate"], fraction),
    **dict.fromkeys(["beta_1", "beta_2"], functools.partial(fraction, below_one=True)),
    **dict.fromkeys(["wdecay", "epsilon"], not_negative),
    **dict.fromkeys(["nesterov", "decays"], lambda what, value: value),
}


class LearningRateOptimizer(Watched):
    """The base of the optimisers. Each argument is an attribute, and may be changed at any time.

    If `iteration` is a number, a schedule counts its steps from there, in state of that name.
    """

    _unwatched = frozenset({"_counts", "_compiled", "_total_weight", "_accumulates_in_graph"})

    def __init__(
        self,
        learning_rate: Rate,
        iteration: float | ng.Op = 0,
        *,
        gradient_clip_norm: float | None = None,
        gradient_clip_value: float | None = None,
        weight_clip_value: float | None = None,
    ) -> None:
        self._slots, self._compiled = Slots(), CompiledMethods()
        self._count: ng.Op | None = None
        self._first_iteration = 0
        self._accumulated: tuple[ng.Op, ...] = ()
        self._accumulates_in_graph = True
        if isinstance(iteration, Number):
            self._count = self._slots.iteration(f"{type(self).__name__}/iteration", iteration)
            self._first_iteration, iteration = int(iteration), self._count
        self.learning_rate = learning_rate
        self.iteration = iteration
        self.gradient_clip_norm = gradient_clip_norm
        self.gradient_clip_value = gradient_clip_value
        self.weight_clip_value = weight_clip_value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _CHECKS:
            value = _CHECKS[name](name, value)
        elif name[0] != "_" and type(self).__module__.startswith("ngraph_ir."):
            known = [each for each in vars(self) if each in _CHECKS]
            hint = "did you mean 'learning_rate'?" if name == "lr" else did_you_mean(name, known)
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}; {hint}")
        super().__setattr__(name, value)

    @property
    def lrate(self) -> ng.Op:
        """The op for the next step's rate."""
        with building(type(self).__name__):
            rate = rate_at(self.learning_rate, self.iteration)
            return rate if rate.is_persistent and not rate.is_constant else in_dtype(rate, FLOAT32)

    def __call__(self, cost: ng.Op, variables: Variables = None) -> ng.Op:
        """An op that takes one step, and has the value of `cost` from before it.

        The gradient is that of the total of `cost`, divided by the length of N if it has N.
        A variable that it does not reach is left alone. All the steps that one optimiser builds
        share its state.
        """
        return self._from_cost(self._step, cost, variables)

    def gradients(self, cost: ng.Op, variables: Variables = None) -> Gradients:
        """The gradients that a step on `cost` would follow, by variable, before any clipping."""
        return self._from_cost(gradients_of, cost, variables)

    def apply_gradients(self, gradients: Any, variables: Variables = None) -> ng.Op | None:
        """The op for one step along given gradients. If they are values, the step happens at once.

        They are a dict by variable, or else a list or a dict like `variables`. A variable whose
        gradient is None or absent is left alone.
        """
        given = paired(gradients, variables)
        for w, g in given.items():
            if not isinstance(w, ng.Op):
                raise TypeError(f"an optimiser trains variables and tensors, not {w!r}")
            if is_array(g) or isinstance(g, list) or (is_number(g) and not is_building_graph()):
                given[w] = tensor(g, w.axes, w.dtype if is_float(w.dtype) else None)
        _refuse_tensors(list(given))
        is_now = computes(tuple(given.values()), {})
        return self._run(LearningRateOptimizer._applied, is_now, given)

    def accumulate(
        self, cost: ng.Op, variables: Variables = None, weight: float | ng.Op | None = None
    ) -> ng.Op:
        """An op that keeps the gradient of `cost` for `apply_accumulated`, and has its value.

        Its `weight` in the mean is by default the length of N if `cost` has N, and otherwise 1.
        """
        return self._from_cost(functools.partial(self._added, weight), cost, variables)

    def apply_accumulated(self) -> ng.Op | None:
        """The op for one step along the mean of the kept gradients, which it then drops.

        If `jit` has accumulated them, the step happens at once. Without any, nothing changes.
        """
        if not self._accumulated:
            raise ng.GraphError.at_source("there is nothing to apply: call accumulate(cost) first")
        is_now = not is_building_graph() and (is_stepping() or not self._accumulates_in_graph)
        return self._run(LearningRateOptimizer._applied_mean, is_now)

    def init(self, parameters: Any) -> dict[str, Any]:
        """The first state of `update`, for a tree of parameters."""
        return first_state(parameters, self._initial_state())

    def update(self, parameters: Any, gradients: Any, state: Any) -> tuple[Any, dict[str, Any]]:
        """The parameters and the state after one step. It reads and changes nothing else.

        `gradients` is a tree like `parameters`. A leaf whose gradient is None is left alone.
        """
        given = parameters, gradients, state
        is_now = computes(given, {}) or not (is_building_graph() or ops_in(given))
        return self._run(LearningRateOptimizer._updated, is_now, *given)

    def _run(self, method: Callable[..., Any], is_now: bool, *args: Any) -> Any:
        if is_now:
            return stepped(self._compiled.call, (method, self, *args), {})
        return method(self, *args)

    def _from_cost(
        self, build: Callable[[ng.Op, list[ng.Op]], Any], cost: ng.Op, variables: Variables
    ) -> Any:
        def built(cost: ng.Op) -> Any:
            with building(type(self).__name__):
                return build(cost, _refuse_tensors(listed(cost, variables)))

        if isinstance(cost, Tensor) and not is_recording():
            raise ng.GraphError.at_source(
                "cannot train on a tensor: it is a value, and keeps no record of its making",
                [cost],
                "compute the cost and take the step within one ng.jit function",
            )
        return on_records(built, cost)

    def _step(self, cost: ng.Op, weights: list[ng.Op]) -> ng.Op:
        updates = self._next_values(gradients_of(cost, weights), weights)
        before = ng.value_of(cost)
        return ng.sequential([self._writes(updates, weights, before), before])

    def _applied(self, given: Mapping[ng.Op, Any]) -> ng.Op:
        with building(type(self).__name__):
            gradients = {
                w: checked_gradient(g, w, f"the gradient of {w._asked_name or 'a variable'}")
                for w, g in given.items()
                if g is not None and is_float(w.dtype) and not is_frozen(w)
            }
            return self._writes(self._next_values(gradients, list(given)), list(given))

    @functools.cached_property
    def _total_weight(self) -> ng.Op:
        return self._slots.number(f"{type(self).__name__}/accumulated")

    def _added(self, weight: float | ng.Op | None, cost: ng.Op, weights: list[ng.Op]) -> ng.Op:
        gradients = gradients_of(cost, weights)
        if weight is None:
            weight = 1 if cost.axes.batch_axis() is None else ng.batch_size(cost)
        share = ng.cast(not_negative("a weight", weight), FLOAT64)
        if share.axes:
            raise ng.IncompatibleAxesError.at_source("a micro-batch has one weight", [share])
        self._accumulates_in_graph = is_graph_of_user()
        if new := [w for w in gradients if w not in self._accumulated]:
            self._accumulated += tuple(new)
        updates = {self._total_weight: self._total_weight + share}
        for w, g in gradients.items():
            held = self._slots.get(w, _SUM, 0.0)
            # The mean cost of no labels is NaN, and its gradient may be too.
            updates[held] = held + ng.where(share > 0, in_dtype(share, g.dtype) * g, 0)
        before = ng.value_of(cost)
        writes = [ng.assign(held, value) for held, value in updates.items()]
        return ng.sequential([ng.doall([before, *writes]), before])

    def _applied_mean(self) -> ng.Op:
        with building(type(self).__name__):
            total, weights = self._total_weight, list(self._accumulated)
            sums = {w: self._slots.get(w, _SUM, 0.0) for w in weights}
            means = {w: x / in_dtype(total, x.dtype) for w, x in sums.items() if not is_frozen(w)}
            updates = {
                held: ng.where(total > 0, in_dtype(value, held.dtype), held)
                for held, value in self._next_values(means, weights).items()
            }
            zeros = {held: ng.constant(0, (), held.dtype) for held in (total, *sums.values())}
            return self._writes(updates | zeros, weights)

    def _updated(self, parameters: Any, gradients: Any, state: Any) -> tuple[Any, dict[str, Any]]:
        with building(type(self).__name__):
            tree = TreeStep(parameters, gradients, state, self._initial_state())
            counts = dict.fromkeys([step.w for step in tree.gradients], CommonCount(tree.count))
            is_counted = self.iteration is self._count
            iteration = tree.count + self._first_iteration if is_counted else self.iteration
            rate = rate_at(self.learning_rate, iteration)
            return tree.finished(self._after_step(tree.gradients, rate, counts))

    def _next_values(self, gradients: Gradients, weights: list[ng.Op]) -> dict[ng.Op, ng.Op]:
        """Of the variables that have gradients, and of the optimiser's own state."""
        if not gradients:
            raise ng.GraphError.at_source(
                "there is no variable to train: each is frozen, or has no gradient"
            )
        # Slots are made in the order of `weights`, by which format 1 tells equal names apart.
        steps = [self._slots.step(w, self._initial_state()) for w in weights]
        # Built for each step, so that it reads the count that earlier steps of a call have left.
        rate = rate_at(self.learning_rate, self.iteration)
        updates = {count: count + 1 for count in ng.Op.ordered_ops(rate) if count is self._count}
        taken = {step: gradients[step.w] for step in steps if step.w in gradients}
        return updates | self._after_step(taken, rate, self._step_counts(weights))

    def _after_step(
        self, gradients: Mapping[Step, ng.Op], rate: ng.Op, taken: Mapping[ng.Op, Counts]
    ) -> dict[ng.Op, ng.Op]:
        """The next value of each weight and slot. Every form of a step comes here."""
        scaled = within_norm({step.w: g for step, g in gradients.items()}, self.gradient_clip_norm)
        clipped = {step: _clamped(scaled[step.w], self.gradient_clip_value) for step in gradients}
        updates: dict[ng.Op, ng.Op] = {}
        for step, moved in self._moved(clipped, rate, taken).items():
            updates |= step.finished(_clamped(moved, self.weight_clip_value))
        return updates

    def _writes(self, updates: Mapping[ng.Op, ng.Op], weights: list[ng.Op], *first: ng.Op) -> ng.Op:
        # The writes are unordered, so each reads the values from before the step.
        writes = [ng.assign(held, value) for held, value in updates.items()]
        idle, initial = [w for w in weights if w not in updates], self._initial_state()
        unused = [self._slots.get(w, *slot) for w in idle for slot in initial.items()]
        optimizer_state.retired[writes[0]._primitive] = [*unused, *self._former_counts(weights)]
        # Listing the idle variables keeps them among what is saved with the step.
        return ng.doall([*first, *idle, *writes])

    def _initial_state(self) -> dict[str, float]:
        """The role and the first value of each tensor that is kept for a variable."""
        return {}

    def _step_counts(self, weights: list[ng.Op]) -> Mapping[ng.Op, Counts]:
        """For a rule that depends on how many steps each variable has taken."""
        return {}

    def _former_counts(self, weights: list[ng.Op]) -> list[ng.Op]:
        """The counts of steps that a file of format 1 holds for these variables."""
        return []

    def _moved(
        self, gradients: Mapping[Step, ng.Op], rate: ng.Op, taken: Mapping[ng.Op, Counts]
    ) -> dict[Step, ng.Op]:
        """The value of each weight after the step."""
        return {
            step: step.less(self._descent(step, g, in_dtype(rate, g.dtype)))
            for step, g in gradients.items()
        }

    def _descent(self, step: Step, g: ng.Op, rate: ng.Op) -> ng.Op:
        """What is subtracted from the variable."""
        return rate * g


def _clamped(x: ng.Op, bound: float | None) -> ng.Op:
    return x if bound is None else ng.clip(x, -bound, bound)


def _refuse_tensors(weights: list[ng.Op]) -> list[ng.Op]:
    for w in weights:
        if isinstance(w, Tensor):
            raise ng.GraphError.at_source(
                "cannot train a tensor in place: it never changes. Under ng.disable_jit, the "
                "arguments of a jit function are tensors",
                [w],
                "use optimiser.update(parameters, gradients, state), or keep it in an ng.variable",
            )
    return weights
