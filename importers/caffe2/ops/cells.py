"""One step of a recurrent net. States are `(1, N, D)`, and gates lie side by side along D."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.arithmetic import alike
from ngraph_ir.importers.caffe2.ops.registry import c2_op
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.op import Op


def _unless_ended(
    new: Op, old: Op, timing: tuple[Op, ...], sequence_lengths: int, drop_states: int
) -> Op:
    """A sequence that has ended keeps its state, or drops it. `timing` is lengths and step."""
    if len(timing) != 1 + bool(sequence_lengths):
        raise ModelError(f"its inputs do not fit sequence_lengths={sequence_lengths}")
    if not sequence_lengths:
        return new
    goes_on = ps.reshape(timing[1], []) < ps.along(timing[0], new, 1)
    return ng.where(goes_on, new, 0 if drop_states else old)


@c2_op("LSTMUnit")
def lstm_unit(
    hidden: Op,
    cell: Op,
    gates: Op,
    *timing: Op,
    forget_bias: float = 0.0,
    sequence_lengths: int = 1,
    drop_states: int = 0,
) -> list[Op]:
    hidden, cell, i, f, o, g = alike(hidden, cell, *ps.split(gates, 2, [ps.shape(cell)[2]] * 4))
    new_cell = ng.sigmoid(f + forget_bias) * cell + ng.sigmoid(i) * ng.tanh(g)
    states = (ng.sigmoid(o) * ng.tanh(new_cell), hidden), (new_cell, cell)
    return [_unless_ended(new, old, timing, sequence_lengths, drop_states) for new, old in states]


@c2_op("GRUUnit")
def gru_unit(
    hidden: Op, gates: Op, *timing: Op, sequence_lengths: int = 1, drop_states: int = 0
) -> Op:
    """The net has already applied the first gate, which resets."""
    hidden, _, update, output = alike(hidden, *ps.split(gates, 2, [ps.shape(hidden)[2]] * 3))
    kept = ng.sigmoid(update)
    new = hidden * kept + ng.tanh(output) * (1 - kept)
    return _unless_ended(new, hidden, timing, sequence_lengths, drop_states)
