"""Fully connected layers."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.nn.activations import Transform, activated
from ngraph_ir.nn.axes import in_order, own_axes, spare_axis
from ngraph_ir.nn.calls import whole
from ngraph_ir.nn.layer import Forwarded, Init, Layer, Owned
from ngraph_ir.nn.normalization import BatchNorm, batch_norm_layer, channel_or_features
from ngraph_ir.op_graph.axes import AxesLike, AxesPick


class Linear(Layer):
    """Contracts the feature axes, or all but `keep_axes`, with `W`.

    The result has `axes` (or a fresh axis of length `nout`), then the axes that are kept.
    """

    W = Owned()

    def __init__(
        self,
        init: Init,
        nout: int | None = None,
        axes: AxesLike | None = None,
        keep_axes: AxesPick | None = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.init = init
        self.nout = nout
        self.axes = None if axes is None else ng.make_axes(axes)
        self.keep_axes = keep_axes
        self._output_axes()

    @whole
    def __call__(self, x: ng.Op) -> ng.Op:
        outputs = self._output_axes()
        if self.keep_axes is None:
            inputs = x.axes.feature_axes()
        else:
            inputs = x.axes - own_axes(x, self.keep_axes, self)
        if both := outputs & (x.axes - inputs):
            raise ng.IncompatibleAxesError.at_source(
                f"{self} cannot both keep {both} and make it as an output", [x]
            )
        # An output that is named after an input goes by another name in the weights.
        rows: list[ng.Axis] = []
        for axis in outputs:
            taken = [*x.axes, *outputs, *rows]
            rows.append(spare_axis(axis, "out", taken) if axis in inputs else axis)
        y = in_order(ng.dot(self._weight("W", rows + inputs, self.init, x, rows), x, inputs), rows)
        return y if outputs == rows else ng.cast_axes(y, outputs + y.axes[len(rows) :])

    def _output_axes(self) -> ng.Axes:
        if self.nout is not None and self.axes is None:
            return ng.make_axes(self._fresh_axis(self.nout))
        if self.nout is not None or self.axes is None:
            raise ng.GraphError.at_source(f"{self} takes exactly one of nout and axes")
        axes = ng.make_axes(self.axes)
        if self.keep_axes is None and (roles := axes - axes.feature_axes()):
            raise ng.AxisError.at_source(
                f"{self} keeps N and REC, so {roles} cannot be among its outputs",
                hint="leave it out of axes, or say what to keep with keep_axes",
            )
        return axes


class Bias(Layer):
    """Adds `W`, which spans C if there is one and `shared` is true, or else the feature axes."""

    W = Owned()

    def __init__(self, init: Init, shared: bool = True, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.init = init
        self.shared = shared

    @whole
    def __call__(self, x: ng.Op) -> ng.Op:
        axes = channel_or_features(x) if self.shared else x.axes.feature_axes()
        return self._weight("W", axes, self.init, x) + x


class Finished(Layer):
    """A layer that ends with a bias or a batch norm, and then an activation."""

    _biased_by_default = False

    def __init__(
        self, bias_init: Init, activation: Transform, batch_norm: bool | BatchNorm, name: str | None
    ) -> None:
        super().__init__(name=name)
        self.bias_init = bias_init
        self.activation = activation
        self.batch_norm: bool | BatchNorm | None = batch_norm
        self.bias: Bias | None = None
        self._ending()

    def _shifted(self, y: ng.Op) -> ng.Op:
        return activated(self._ending(), y)

    def _ending(self) -> Layer | None:
        """The bias or the batch norm, as the attributes now ask."""
        self.batch_norm = batch_norm_layer(self.batch_norm)
        if self.batch_norm is not None:
            if self.bias_init is not None:
                raise ng.GraphError.at_source(
                    f"{self} cannot take both bias_init and batch_norm, which cancels a bias"
                )
            self.bias = None
            return self.batch_norm
        if self.bias is None and (self._biased_by_default or self.bias_init is not None):
            self.bias = Bias(0.0)
        if self.bias is not None and self.bias_init is not None:
            self.bias.init = self.bias_init
        return self.bias


class Affine(Finished):
    """`linear`, then `bias` (zeros by default) or `batch_norm`, then the activation."""

    weight_init = Forwarded("linear.init")
    nout = Forwarded("linear.nout")
    axes = Forwarded("linear.axes")
    _biased_by_default = True

    def __init__(
        self,
        weight_init: Init,
        nout: int | None = None,
        bias_init: Init = None,
        activation: Transform = None,
        batch_norm: bool | BatchNorm = False,
        axes: AxesLike | None = None,
        *,
        name: str | None = None,
    ) -> None:
        self.linear = Linear(weight_init, nout, axes)
        super().__init__(bias_init, activation, batch_norm, name)

    def __call__(self, x: ng.Op) -> ng.Op:
        return activated(self.activation, self._shifted(self.linear(x)))
