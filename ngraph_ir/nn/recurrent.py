"""Recurrent layers: one `ng.scan` along REC, after one product of the whole input."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from ngraph_ir import language as ng
from ngraph_ir.nn.activations import Logistic, Tanh, Transform, activated
from ngraph_ir.nn.axes import in_order, own_axis, spare_axis
from ngraph_ir.nn.calls import whole
from ngraph_ir.nn.carrying import Carried
from ngraph_ir.nn.layer import Init, Layer
from ngraph_ir.nn.normalization import BatchNorm, batch_norm_layer, separate_batch_norm
from ngraph_ir.nn.precision import like_input
from ngraph_ir.op_graph.axes import DefaultName, made_up_axis

Gates: TypeAlias = "Mapping[str, ng.Op]"
States: TypeAlias = "tuple[ng.Op, ...]"


def state_axis(layer: object, state: ng.Op, length: int | None) -> ng.Axis:
    """The hidden axis of a state that the caller gave."""
    if not isinstance(state, ng.Op):
        raise TypeError(f"a state of {layer} is an op, not {type(state).__name__}")
    others = state.axes.sample_axes()
    if len(others) != 1 or others[0].is_recurrent or others[0].length not in (None, length):
        raise ng.IncompatibleAxesError.at_source(
            f"a state of {layer} has one hidden axis of length {length}, and may have N", [state]
        )
    return others[0]


def named_after_input(x: ng.Op, fresh: ng.Axis) -> ng.Axis:
    """The hidden axis when no state names it."""
    features = x.axes.feature_axes()
    is_single = len(features) == 1 and not features[0].is_flattened
    if not is_single:
        return fresh
    name = features[0].name
    return ng.make_axis(fresh.length, DefaultName(name) if type(name) is str else name)


def with_axis(x: ng.Op, old: ng.Axis, new: ng.Axis) -> ng.Op:
    return x if old == new else ng.map_roles(x, {old: new})


class _PerGate:
    """An attribute that shows a variable, or a dict of them for a layer with several gates."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: _Recurrence | None, owner: type) -> Any:
        if layer is None:
            return self
        found = {gate: layer._tensors.get(_path(self._name, gate)) for gate in layer._gates}
        return found.get("", found)


def _path(name: str, gate: str) -> str:
    return f"{name}/{gate}" if gate else name


class _Recurrence(Layer):
    """Each gate has its weights for the input and for the last hidden state, and its bias."""

    W_input = _PerGate()
    W_recur = _PerGate()
    b = _PerGate()
    h_init: ng.Op | None = None
    _gates: ClassVar[tuple[str, ...]] = ("",)
    _states: ClassVar[tuple[str, ...]] = ("h",)

    def __init__(
        self,
        nout: int,
        init: Init,
        init_inner: Init = None,
        activation: Transform = None,
        batch_norm: bool | BatchNorm = False,
        reset_cells: bool = True,
        return_sequence: bool = True,
        backward: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.nout = nout
        self.init = init
        self.init_inner = init_inner
        self.activation = activation
        self.batch_norm: Any = batch_norm
        self.reset_cells = reset_cells
        self.return_sequence = return_sequence
        self.backward = backward
        self._batch_norms()

    def _step(self, inputs: Gates, recurrent: Gates, states: States) -> States:
        """The next states, from each gate's terms for the input and for the hidden state."""
        raise NotImplementedError

    def _run(self, x: ng.Op, given: Sequence[ng.Op] | None, wanted: int = 1) -> list[ng.Op]:
        """The results for the first `wanted` states."""
        time = own_axis(x, "REC", self)
        if given is None:
            hidden = named_after_input(x, self._fresh_axis(self.nout))
        else:
            hidden = state_axis(self, given[0], self.nout)
        if not self._tensors:
            # The weights need the hidden axis beside the input's, so it may take another name.
            like = made_up_axis(self.nout)
            self._units = spare_axis(like, "hidden" if hidden in x.axes else hidden.name, x.axes)
        units = self._units
        inputs = {gate: self._input_term(gate, x) for gate in self._gates}
        recur = self._recurrent_terms(x)

        def step(states: States, terms: Gates) -> tuple[States, States]:
            after = self._step(terms, recur(states[0]), states)
            return after, after[:wanted] if self.return_sequence else ()

        axes = units + x.axes.batch_axes()
        first, carried = self._own_states(axes, x)
        if given is not None:
            first = [with_axis(each, state_axis(self, each, self.nout), units) for each in given]
        start = tuple(ng.broadcast(like_input(each, x), axes) for each in first)
        final, sequences = ng.scan(step, start, inputs, time, reverse=self.backward)
        results = sequences if self.return_sequence else final[:wanted]
        results = [with_axis(in_order(y, [units, "REC", "N"]), units, hidden) for y in results]
        if self.reset_cells:
            return results
        writes = ng.doall(own.write(last) for own, last in zip(carried, final, strict=True))
        return [ng.sequential([writes, y]) for y in results]

    def _input_term(self, gate: str, x: ng.Op) -> ng.Op:
        features = x.axes.feature_axes()
        weights = self._gate_weight("W_input", gate, self._units + features, self.init, x)
        product = activated(self._batch_norms()[gate], ng.dot(weights, x, features))
        return self._weight(_path("b", gate), self._units, 0.0, x) + product

    def _recurrent_terms(self, x: ng.Op) -> Callable[[ng.Op], Gates]:
        old = spare_axis(self._units, "previous", [self._units])
        init = self.init if self.init_inner is None else self.init_inner
        axes = ng.make_axes([self._units, old])
        weights = {gate: self._gate_weight("W_recur", gate, axes, init, x) for gate in self._gates}

        def terms(h: ng.Op) -> Gates:
            previous = with_axis(h, self._units, old)
            return {gate: ng.dot(each, previous, old) for gate, each in weights.items()}

        return terms

    def _gate_weight(self, name: str, gate: str, axes: ng.Axes, init: Init, x: ng.Op) -> ng.Op:
        if isinstance(init, Mapping):
            if set(init) != set(self._gates):
                raise ng.GraphError.at_source(
                    f"an init of {self} has the keys {list(init)}, not its gates {self._gates}"
                )
            init = init[gate]
        return self._weight(_path(name, gate), axes, init, x, self._units)

    def _own_states(self, axes: ng.Axes, x: ng.Op) -> tuple[list[ng.Op], list[Carried]]:
        """Zeros, or what the last call left and where. Each also becomes an attribute."""
        names = [f"{state}_init" for state in self._states]
        carried = [] if self.reset_cells else [Carried(self, name, axes, x) for name in names]
        shown = [own.tensor for own in carried] or [ng.constant(0, axes) for _ in names]
        vars(self).update(zip(names, shown, strict=True))
        return [own.value for own in carried] or shown, carried

    def _batch_norms(self) -> Mapping[str, BatchNorm | None]:
        if len(self._gates) == 1:
            self.batch_norm = batch_norm_layer(self.batch_norm)
            return {"": self.batch_norm}
        if self.batch_norm and not isinstance(self.batch_norm, Mapping):
            self.batch_norm = {gate: separate_batch_norm(self.batch_norm) for gate in self._gates}
        self.batch_norm = self.batch_norm or None
        return self.batch_norm or dict.fromkeys(self._gates)


class Recurrent(_Recurrence):
    """`h = activation(W_input . x + W_recur . h + b)`, for each step along REC.

    The result is `(hidden, REC, N)` in the input's order of time, or the final step
    `(hidden, N)`. Without `reset_cells`, each call starts where the last one ended.
    """

    @whole
    def __call__(self, x: ng.Op, init_state: ng.Op | None = None) -> ng.Op:
        return self._run(x, None if init_state is None else [init_state])[0]

    def _step(self, inputs: Gates, recurrent: Gates, states: States) -> States:
        return (activated(self.activation, inputs[""] + recurrent[""]),)


class _Gated(_Recurrence):
    def __init__(
        self,
        nout: int,
        init: Init,
        init_inner: Init = None,
        activation: Transform = None,
        gate_activation: Transform = None,
        batch_norm: bool | BatchNorm = False,
        reset_cells: bool = True,
        return_sequence: bool = True,
        backward: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        options = batch_norm, reset_cells, return_sequence, backward
        super().__init__(nout, init, init_inner, activation, *options, name=name)
        self.gate_activation = gate_activation

    def _activations(self) -> tuple[Transform, Transform]:
        return self.activation or Tanh(), self.gate_activation or Logistic()


class LSTM(_Gated):
    """`c = f * c + i * g` and `h = o * activation(c)`; otherwise like `Recurrent`.

    `g` uses `activation` (tanh by default), and the other gates `gate_activation` (logistic).
    The variables are dicts by gate, and so may the inits be.
    """

    c_init: ng.Op | None = None
    _gates = ("i", "f", "o", "g")
    _states = ("h", "c")

    @whole
    def __call__(
        self, x: ng.Op, init_state: Sequence[ng.Op] | None = None, return_cell_state: bool = False
    ) -> Any:
        """`init_state` is `(h, c)`, and so is the result with `return_cell_state`."""
        if init_state is not None and (isinstance(init_state, ng.Op) or len(init_state) != 2):
            raise ng.GraphError.at_source(f"the init_state of {self} is a pair (h, c)")
        results = self._run(x, init_state, wanted=2 if return_cell_state else 1)
        return tuple(results) if return_cell_state else results[0]

    def _step(self, inputs: Gates, recurrent: Gates, states: States) -> States:
        activation, gating = self._activations()
        i, f, o = (activated(gating, inputs[gate] + recurrent[gate]) for gate in "ifo")
        c = f * states[1] + i * activated(activation, inputs["g"] + recurrent["g"])
        return o * activated(activation, c), c


class GRU(_Gated):
    """`n = activation(W_input . x + b + r * (W_recur . h + b_recur))`; `h = (1 - z) * n + z * h`.

    The activations default to tanh and the logistic function. The variables are dicts over the
    gates `r`, `z` and `n`, and only `n` has a `b_recur`. Otherwise it is like `Recurrent`.
    """

    _gates = ("r", "z", "n")

    @whole
    def __call__(self, x: ng.Op, init_state: ng.Op | None = None) -> ng.Op:
        return self._run(x, None if init_state is None else [init_state])[0]

    @property
    def b_recur(self) -> ng.Op | None:
        return self._tensors.get("b_recur")

    def _step(self, inputs: Gates, recurrent: Gates, states: States) -> States:
        (h,) = states
        activation, gating = self._activations()
        r, z = (activated(gating, inputs[gate] + recurrent[gate]) for gate in "rz")
        remembered = self._weight("b_recur", self._units, 0.0, h) + recurrent["n"]
        n = activated(activation, inputs["n"] + r * remembered)
        return (n + z * (h - n),)
