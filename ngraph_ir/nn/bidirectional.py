"""Recurrence in both directions of time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.nn.activations import Transform
from ngraph_ir.nn.layer import Forwarded, Init, Layer
from ngraph_ir.nn.normalization import BatchNorm, separate_batch_norm
from ngraph_ir.nn.recurrent import Recurrent, with_axis


def _both(attribute: str) -> Forwarded:
    return Forwarded(f"fwd_rnn.{attribute}", f"bwd_rnn.{attribute}")


class BiRNN(Layer):
    """A `Recurrent` in each direction. The result is their pair, their sum, or the two joined."""

    nout = _both("nout")
    init = _both("init")
    init_inner = _both("init_inner")
    activation = _both("activation")
    reset_cells = _both("reset_cells")
    return_sequence = _both("return_sequence")

    def __init__(
        self,
        nout: int,
        init: Init,
        init_inner: Init = None,
        activation: Transform = None,
        batch_norm: bool | BatchNorm = False,
        reset_cells: bool = True,
        return_sequence: bool = True,
        sum_out: bool = False,
        concat_out: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.fwd_rnn, self.bwd_rnn = (
            Recurrent(nout, init, init_inner, activation, False, reset_cells, return_sequence, back)
            for back in (False, True)
        )
        self.batch_norm = batch_norm
        self.sum_out = sum_out
        self.concat_out = concat_out
        self._check_output()

    @property
    def batch_norm(self) -> bool | BatchNorm:
        return self._normalises

    @batch_norm.setter
    def batch_norm(self, option: bool | BatchNorm) -> None:
        self._normalises = option
        for rnn in self.fwd_rnn, self.bwd_rnn:
            rnn.batch_norm = separate_batch_norm(option)

    def __call__(self, x: Any, init_state: Any = None) -> Any:
        """`x` and `init_state` serve both directions, or are pairs (forward, backward)."""
        self._check_output()
        inputs, states = self._pair(x, "input"), self._pair(init_state, "init_state")
        forward, backward = self.fwd_rnn(inputs[0], states[0]), self.bwd_rnn(inputs[1], states[1])
        hidden = forward.axes[0]
        backward = with_axis(backward, backward.axes[0], hidden)
        if self.concat_out:
            return ng.concat_along_axis([forward, backward], hidden)
        return forward + backward if self.sum_out else (forward, backward)

    def _pair(self, given: Any, what: str) -> Sequence[Any]:
        pair = given if isinstance(given, tuple | list) else (given, given)
        if len(pair) != 2:
            raise ng.GraphError.at_source(
                f"the {what} of {self} is one op or a pair, not {len(pair)} of them"
            )
        return pair

    def _check_output(self) -> None:
        if self.sum_out and self.concat_out:
            raise ng.GraphError.at_source(f"{self} takes sum_out or concat_out, but not both")
