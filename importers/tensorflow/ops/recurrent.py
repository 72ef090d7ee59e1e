"""The fused recurrent cells of TensorFlow 1."""

from __future__ import annotations

from collections.abc import Callable

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.op import Op

_LSTM_OUTPUTS = ["i", "cs", "f", "o", "ci", "co", "h"]


def _affine(x: Op, h: Op, weights: Op, bias: Op, parts: int) -> list[Op]:
    """`[x, h] @ weights + bias` in parts. Two products let a scan hoist the one with `x`."""
    size = ps.shape(h)[1]
    of_x, of_h = ps.split(weights, 0, [ps.shape(weights)[0] - size, size])
    total = ps.elementwise(lambda a, b, c: a + b + c, ps.matmul(x, of_x), bias, ps.matmul(h, of_h))
    return [ps.like(part, h) for part in ps.split(total, 1, [size] * parts)]


def _lstm_step(
    x: Op,
    c: Op,
    h: Op,
    weights: tuple[Op, ...],
    order: str,
    forget: float,
    clip: float,
    peeps: bool,
) -> tuple[Op, ...]:
    """`order` spells how the gates lie in the weights, where `c` is the candidate."""
    gates = dict(zip(order, _affine(x, h, weights[0], weights[4], 4), strict=True))
    c = ps.like(c, h)

    def gate(name: str, cell: Op, bias: float = 0.0) -> Op:
        total = gates[name] + bias
        return ng.sigmoid(
            total + cell * ps.along(weights[1 + "ifo".index(name)], h, 1) if peeps else total
        )

    i, f, candidate = gate("i", c), gate("f", c, forget), ng.tanh(gates["c"])
    cell = candidate * i + c * f
    cell = ng.clip(cell, -clip, clip) if clip > 0 else cell
    o, squashed = gate("o", cell), ng.tanh(cell)
    return i, cell, f, o, candidate, squashed, squashed * o


@tf_op("LSTMBlockCell", outputs=_LSTM_OUTPUTS)
def lstm_cell(
    x: Op,
    c: Op,
    h: Op,
    *weights: Op,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> tuple[Op, ...]:
    return _lstm_step(x, c, h, weights, "icfo", forget_bias, cell_clip, use_peephole)


def _block_lstm(order: str, default_bias: float, default_clip: float) -> Callable[..., list[Op]]:
    def entry(
        length: Op,
        x: Op,
        c: Op,
        h: Op,
        *weights: Op,
        forget_bias: float = default_bias,
        cell_clip: float = default_clip,
        use_peephole: bool = False,
    ) -> list[Op]:
        """The steps from `length` on give zeros."""

        def step(state: tuple[Op, Op], item: Op) -> tuple[tuple[Op, Op], tuple[Op, ...]]:
            options = order, forget_bias, cell_clip, use_peephole
            results = _lstm_step(ps.named(item), state[0], state[1], weights, *options)
            return (results[1], results[6]), results

        steps = ps.labelled(x, ["POS_time", *x.axes.names[1:]])
        _, stacks = ng.scan(step, (ps.like(c, h), h), steps, "POS_time")
        is_used = ps.positions_along(steps, 0) < ps.reshape(length, [])
        kept = [ng.axes_with_order(ng.where(is_used, each, 0), each.axes) for each in stacks]
        return [ps.named(each, [ps.names(x)[0], *ps.names(h)]) for each in kept]

    return entry


tf_op("BlockLSTM", outputs=_LSTM_OUTPUTS)(_block_lstm("icfo", 1.0, 3.0))
tf_op("BlockLSTMV2", outputs=_LSTM_OUTPUTS)(_block_lstm("ifco", 0.0, 0.0))


@tf_op("GRUBlockCell", outputs=["r", "u", "c", "h"])
def gru_cell(x: Op, h: Op, gates: Op, weights: Op, gate_bias: Op, bias: Op) -> tuple[Op, ...]:
    reset, update = (ng.sigmoid(each) for each in _affine(x, h, gates, gate_bias, 2))
    candidate = ng.tanh(_affine(x, h * reset, weights, bias, 1)[0])
    return reset, update, candidate, update * h + (1 - update) * candidate
