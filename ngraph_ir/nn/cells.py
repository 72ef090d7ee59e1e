"""Recurrence as a cell that takes one step, and a function that runs it along REC."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ngraph_ir import language as ng
from ngraph_ir.nn.activations import Transform, activated
from ngraph_ir.nn.axes import in_order, own_axis
from ngraph_ir.nn.carrying import Carried
from ngraph_ir.nn.layer import Forwarded, Init, Layer
from ngraph_ir.nn.linear import Affine, Linear
from ngraph_ir.nn.normalization import BatchNorm
from ngraph_ir.nn.precision import like_input
from ngraph_ir.nn.recurrent import named_after_input, state_axis, with_axis
from ngraph_ir.nn.running import one_step_on_tensors

States: TypeAlias = "Mapping[str, ng.Op]"


class RNNCell(Layer):
    """`cell(x, {'h': h})` gives `(h, {'h': h})` for `h = activation(i2h(x) + h2h(h))`.

    Without states it starts from zeros, or without `reset_cells` from where it last ended.
    """

    nout = Forwarded("i2h.nout", "h2h.nout")
    init = Forwarded("i2h.weight_init")
    bias_init = Forwarded("i2h.bias_init")
    batch_norm = Forwarded("i2h.batch_norm")

    def __init__(
        self,
        nout: int,
        init: Init,
        init_h2h: Init = None,
        bias_init: Init = None,
        activation: Transform = None,
        batch_norm: bool | BatchNorm = False,
        reset_cells: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.i2h = Affine(init, nout, bias_init, batch_norm=batch_norm)
        self.h2h = Linear(None, nout)
        self.init_h2h = init_h2h
        self.activation = activation
        self.reset_cells = reset_cells

    def zero_states(self, x: ng.Op) -> States:
        """The states before the first step, for inputs like `x`."""
        hidden = named_after_input(x, self._fresh_axis(self.nout))
        return {"h": like_input(ng.constant(0, hidden + x.axes.batch_axes()), x)}

    def __call__(self, x: ng.Op, states: States | None = None) -> tuple[ng.Op, States]:
        previous = (self.zero_states(x) if states is None else states)["h"]
        carried = None
        if states is None and not self.reset_cells:
            carried = Carried(self, "h_init", previous.axes, x)
            previous = carried.value
        if self.h2h.init is None:
            self.h2h.init = self.init if self.init_h2h is None else self.init_h2h
        hidden, driven = state_axis(self, previous, self.nout), self.i2h(x)
        units = driven.axes[0]
        recalled = self.h2h(with_axis(like_input(previous, x), hidden, units))
        total = with_axis(recalled, recalled.axes[0], units) + driven
        h = with_axis(activated(self.activation, total), units, hidden)
        if carried is not None:
            h = ng.sequential([carried.write(h), h])
        return h, {"h": h}


@one_step_on_tensors
def unroll(
    cell: RNNCell,
    num_steps: int | None,
    inputs: ng.Op,
    init_states: States | Sequence[ng.Op] | ng.Op | None = None,
    reset_cells: bool = True,
    return_sequence: bool = True,
    reverse_mode: bool = False,
) -> ng.Op:
    """Run `cell` over the first `num_steps` along REC (None for all), as one loop.

    The result is like that of `Recurrent`, and `init_states` match the cell's by position.
    Any layer that has the methods of `RNNCell` can be the cell.
    """
    inputs = _first_steps(inputs, num_steps)
    states = dict(cell.zero_states(ng.slice_along_axis(inputs, "REC", 0)))
    kept = {}
    if not (reset_cells and getattr(cell, "reset_cells", True)):
        kept = {key: Carried(cell, f"{key}_init", s.axes, inputs) for key, s in states.items()}
    states |= {key: own.value for key, own in kept.items()}
    if init_states is not None:
        states = {key: _like(given, states[key]) for key, given in _keyed(init_states, states)}

    def step(before: States, x: ng.Op) -> tuple[States, ng.Op]:
        y, after = cell(x, before)
        return dict(after), y

    start = {key: like_input(state, inputs) for key, state in states.items()}
    final, result = ng.scan(step, start, inputs, "REC", reverse=reverse_mode)
    result = in_order(result, [*result.axes.feature_axes(), "REC"])
    if not return_sequence:
        result = ng.slice_along_axis(result, "REC", 0 if reverse_mode else -1)
    writes = [own.write(ng.cast_role(final[key], own.value.axes)) for key, own in kept.items()]
    return ng.sequential([ng.doall(writes), result]) if writes else result


def _first_steps(inputs: ng.Op, count: int | None) -> ng.Op:
    time = own_axis(inputs, "REC", "unroll")
    if count is None or count == time._length:
        return inputs
    if count < 1 or time._is_below(count):
        raise ng.AxisError.at_source(f"cannot unroll {count} steps of {time}", [inputs])
    first = ng.tensor_slice(inputs, [slice(count if a == time else None) for a in inputs.axes])
    # Relabelling makes a length that is bound later meet the count.
    return ng.rename(first, {"REC": ng.make_axis(count, "REC")})


def _keyed(given: States | Sequence[ng.Op] | ng.Op, states: States) -> list[tuple[str, ng.Op]]:
    if isinstance(given, Mapping):
        if set(given) == set(states):
            return [(key, given[key]) for key in states]
    elif len(listed := [given] if isinstance(given, ng.Op) else given) == len(states):
        return list(zip(states, listed, strict=True))
    raise ng.GraphError.at_source(f"init_states must hold the cell's states {list(states)}")


def _like(given: ng.Op, state: ng.Op) -> ng.Op:
    """`given` with the lengths and the batch axis of `state`, under its own other names."""
    batch = state.axes.batch_axis()
    if batch is not None and batch not in given.axes and len(given.axes) == len(state.axes):
        given = ng.rename(given, {given.axes[state.axes.index(batch)]: batch})
    ours, theirs = state.axes.sample_axes(), given.axes.sample_axes()
    if ours.lengths != theirs.lengths:
        raise ng.IncompatibleAxesError.at_source(
            "an initial state does not have the lengths of the cell's", [given, state]
        )
    names = iter(theirs)
    return ng.broadcast(given, [axis if axis.is_batch else next(names) for axis in state.axes])
