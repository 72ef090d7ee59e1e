"""RNN, GRU and LSTM, as scans over the axes time, batch and hidden."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.onnx.ops import elementwise
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.registry import choose
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.op import Op

_Activation = Callable[[Op], Op]
# Each function, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Op], dict[str, float]]] = {
    "relu": (ng.relu, {}),
    "tanh": (ng.tanh, {}),
    "sigmoid": (ng.sigmoid, {}),
    "softplus": (ng.softplus, {}),
    "softsign": (lambda x: x / (1 + abs(x)), {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (lambda x, alpha, beta: alpha * ng.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
    "leakyrelu": (elementwise.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (elementwise.thresholded_relu, {"alpha": 1.0}),
    "hardsigmoid": (elementwise.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (elementwise.elu, {"alpha": 1.0}),
}
_COMMON = (
    "activation_alpha",
    "activation_beta",
    "activations",
    "clip",
    "direction",
    "hidden_size",
    "layout",
)


class _Direction:
    """The weights and the activations of one direction."""

    def __init__(
        self,
        index: int,
        recurrent: Op,
        bias: Op,
        functions: list[_Activation],
        clip: float | None,
        coarsen: _Activation | None,
    ) -> None:
        self.index, self.functions, self._clip = index, functions, clip
        self._recurrent, self.bias, self._coarsen = recurrent, bias, coarsen

    def recur(self, hidden: Op, gates: slice = slice(None)) -> Op:
        hidden = self._coarsen(hidden) if self._coarsen else hidden
        return ng.dot(ng.rename(hidden, {"hidden": "earlier"}), self._recurrent[gates], "earlier")

    def activate(self, function: int, x: Op) -> Op:
        return self.functions[function](
            x if self._clip is None else ng.clip(x, -self._clip, self._clip)
        )


def _gate(x: Op, gate: int | slice) -> Op:
    return ng.slice_along_axis(x, "gate", gate)


def _functions(
    names: list[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[_Activation]:
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    chosen = [choose("activations", name.lower(), _ACTIVATIONS) for name in names]
    return [
        functools.partial(function, **{key: next(given[key], own) for key, own in defaults.items()})
        for function, defaults in chosen
    ]


def _run(
    cell: Callable[[_Direction, Op, list[Op]], list[Op]],
    defaults: list[str],
    tensors: tuple[Op, Op, Op, Op | None, Op | None],
    initial: list[Op | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    coarsen: _Activation | None = None,
) -> list[Op]:
    """`cell(direction, projected input, states)` gives the next states, the output first.

    `coarsen` is applied to the hidden state before its product with the recurrent weights.
    """
    x, weights, recurrent, biases, lengths = tensors
    backward = choose(
        "direction",
        direction,
        {"forward": [False], "reverse": [True], "bidirectional": [False, True]},
    )
    size = int(ps.shape(recurrent)[2])
    if hidden_size not in (None, size) or ps.shape(recurrent)[0] != len(backward):
        raise ModelError(f"its weights {ps.shape(recurrent)} do not fit its size and direction")
    functions = _functions(
        activations or defaults * len(backward), activation_alpha, activation_beta
    )
    outer = ["batch", "time"] if layout else ["time", "batch"]
    names = dict(zip(outer, ps.names(x), strict=False))
    x = ps.labelled(x, [*outer, "input"])
    gates = ps.shape(recurrent)[1] // size
    biases = ps.full([len(backward), 2 * gates * size], 0, x.dtype) if biases is None else biases
    is_live = (
        None if lengths is None else ng.arange(x.axes["time"]) < ps.labelled(lengths, ["batch"])
    )
    state_axes = Axes([x.axes["batch"], ng.make_axis(size, "hidden")])

    def by_gate(stacked: Op, last: str) -> Op:
        return ps.labelled(ps.reshape(stacked, [gates, size, -1]), ["gate", "hidden", last])

    runs = []
    for index, is_backward in enumerate(backward):
        bias = ps.labelled(ps.reshape(biases[index], [2, gates, size]), ["side", "gate", "hidden"])
        own = functions[index * len(defaults) :]
        one = _Direction(index, by_gate(recurrent[index], "earlier"), bias[1], own, clip, coarsen)
        projected = ng.dot(x, by_gate(weights[index], "input"), "input") + bias[0]
        states = [
            ng.constant(0, state_axes, x.dtype)
            if given is None
            else ps.labelled(given[:, index] if layout else given[index], state_axes.names)
            for given in initial
        ]
        runs.append(_scanned(functools.partial(cell, one), states, projected, is_live, is_backward))

    def joined(pieces: Sequence[Op], order: list[str]) -> Op:
        stacked = ng.axes_with_order(ng.stack(pieces, "direction"), order)
        return ps.named(stacked, [names.get(axis) for axis in order])

    outputs, *finals = zip(*runs, strict=True)
    each = ["batch", "direction", "hidden"] if layout else ["direction", "batch", "hidden"]
    whole = [*each[:layout], "time", *each[layout:]]
    return [joined(outputs, whole), *(joined(final, each) for final in finals)]


def _scanned(
    cell: Callable[[Op, list[Op]], list[Op]],
    states: list[Op],
    inputs: Op,
    is_live: Op | None,
    reverse: bool,
) -> list[Op]:
    """Past a sequence's length, its states stay and its output is zero."""

    def step(states: list[Op], items: tuple[Op, Op | None]) -> tuple[list[Op], Op]:
        following, live = cell(items[0], states), items[1]
        if live is None:
            return following, following[0]
        kept = [ng.where(live, new, old) for new, old in zip(following, states, strict=True)]
        return kept, ng.where(live, following[0], 0)

    final, outputs = ng.scan(step, states, (inputs, is_live), "time", reverse)
    return [outputs, *final]


@onnx_op("RNN", since=7, attributes=_COMMON)
def rnn(
    x: Op,
    w: Op,
    r: Op,
    b: Op | None = None,
    lengths: Op | None = None,
    initial_h: Op | None = None,
    **common: Any,
) -> list[Op]:
    def cell(one: _Direction, projected: Op, states: list[Op]) -> list[Op]:
        return [one.activate(0, _gate(projected + one.recur(states[0]) + one.bias, 0))]

    return _run(cell, ["Tanh"], (x, w, r, b, lengths), [initial_h], **common)


@onnx_op("GRU", since=7, attributes=_COMMON)
def gru(
    x: Op,
    w: Op,
    r: Op,
    b: Op | None = None,
    lengths: Op | None = None,
    initial_h: Op | None = None,
    *,
    linear_before_reset: int = 0,
    **common: Any,
) -> list[Op]:
    def cell(one: _Direction, projected: Op, states: list[Op]) -> list[Op]:
        (hidden,) = states
        early = slice(None if linear_before_reset else 2)
        recurred = one.recur(hidden, early) + one.bias[early]
        update, reset = (one.activate(0, _gate(projected, g) + _gate(recurred, g)) for g in (0, 1))
        if linear_before_reset:
            earlier = reset * _gate(recurred, 2)
        else:
            earlier = _gate(one.recur(reset * hidden, slice(2, 3)), 0) + one.bias[2]
        return [(1 - update) * one.activate(1, _gate(projected, 2) + earlier) + update * hidden]

    return _run(cell, ["Sigmoid", "Tanh"], (x, w, r, b, lengths), [initial_h], **common)


@onnx_op("LSTM", since=7, attributes=_COMMON)
def lstm(
    x: Op,
    w: Op,
    r: Op,
    b: Op | None = None,
    lengths: Op | None = None,
    initial_h: Op | None = None,
    initial_c: Op | None = None,
    peepholes: Op | None = None,
    *,
    input_forget: int = 0,
    **common: Any,
) -> list[Op]:
    def cell(one: _Direction, projected: Op, states: list[Op]) -> list[Op]:
        hidden, memory = states
        sums = projected + one.recur(hidden) + one.bias

        def gate(number: int, seen: Op) -> Op:
            total = _gate(sums, number)
            if peepholes is not None:
                total += seen * ps.labelled(
                    ps.reshape(peepholes[one.index], [3, -1])[number], ["hidden"]
                )
            return one.activate(0, total)

        let_in = gate(0, memory)
        kept = 1 - let_in if input_forget else gate(2, memory)
        memory = kept * memory + let_in * one.activate(1, _gate(sums, 3))
        return [gate(1, memory) * one.functions[2](memory), memory]

    return _run(
        cell, ["Sigmoid", "Tanh", "Tanh"], (x, w, r, b, lengths), [initial_h, initial_c], **common
    )
