"""Layers that rescale their input by its own statistics."""

from __future__ import annotations

import copy

from ngraph_ir import language as ng
from ngraph_ir.nn.axes import in_order, own_axes, own_axis, spare_axis
from ngraph_ir.nn.calls import whole
from ngraph_ir.nn.layer import Init, Layer, Owned
from ngraph_ir.nn.precision import like_input, widened
from ngraph_ir.nn.settings import fraction, not_negative
from ngraph_ir.op_graph.axes import AxesPick, AxisPick


def channel_or_features(x: ng.Op) -> ng.Axes:
    channel = x.axes.channel_axis()
    return x.axes.feature_axes() if channel is None else ng.make_axes(channel)


class _Normalization(Layer):
    """The result is `gamma * normalised + beta`, with the input's axes in their order."""

    gamma = Owned()
    beta = Owned()

    def __init__(self, eps: float, init_gamma: Init, init_beta: Init, name: str | None) -> None:
        super().__init__(name=name)
        self.eps = not_negative("eps", eps)
        self.init_gamma = init_gamma
        self.init_beta = init_beta

    def _scale_and_shift(self, x: ng.Op, axes: ng.Axes) -> tuple[ng.Op, ng.Op]:
        return (
            self.variable("gamma", axes, self.init_gamma, dtype=x.dtype),
            self.variable("beta", axes, self.init_beta, dtype=x.dtype),
        )

    def _standardised(self, x: ng.Op, over: ng.Axes) -> ng.Op:
        centred = x - ng.mean(x, over)
        return ng.rsqrt(ng.variance(x, over) + self.eps) * centred


def _as_result(y: ng.Op, x: ng.Op) -> ng.Op:
    return like_input(in_order(y, x.axes), x)


class BatchNorm(_Normalization):
    """Normalises over all axes but C if there is one, or else over N and REC.

    Training moves `gmean` and `gvar` towards the batch's statistics; inference uses them.
    """

    gmean = Owned()
    gvar = Owned()

    def __init__(
        self,
        rho: float = 0.9,
        eps: float = 1e-3,
        init_gamma: Init = 1.0,
        init_beta: Init = 0.0,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(eps, init_gamma, init_beta, name)
        self.rho = fraction("rho", rho)

    @whole
    def __call__(self, x: ng.Op) -> ng.Op:
        wide, kept = widened(x), channel_or_features(x)
        gamma, beta = self._scale_and_shift(x, kept)
        gmean = self.variable("gmean", kept, 0.0, dtype=x.dtype, trainable=False)
        gvar = self.variable("gvar", kept, 1.0, dtype=x.dtype, trainable=False)

        def result(centred: ng.Op, variance: ng.Op) -> ng.Op:
            return _as_result(gamma * ng.rsqrt(variance + self.eps) * centred + beta, x)

        if self.inference_mode:
            return result(wide - gmean, gvar)
        if not (over := x.axes - kept):
            raise ng.IncompatibleAxesError.at_source(
                f"{self} has no axis to take statistics over",
                [x],
                "name the batch axis 'N', or build under Layer.inference_mode_on()",
            )
        count = ng.tensor_size(x, over)
        mean, variance = ng.mean(wide, over), ng.variance(wide, over)
        # No values tell nothing of the mean, and one tells nothing of the variance.
        moved = {
            running: ng.where(count >= least, self.rho * running + (1 - self.rho) * seen, running)
            for running, seen, least in [(gmean, mean, 1), (gvar, variance, 2)]
        }
        y = result(wide - mean, ng.where(count > 0, variance, 1))
        return ng.sequential([ng.doall(ng.assign(*pair) for pair in moved.items()), y])


def batch_norm_layer(option: bool | BatchNorm | None) -> BatchNorm | None:
    """The layer that a `batch_norm=` argument asks for."""
    if isinstance(option, Layer):
        return option
    return BatchNorm() if option else None


def separate_batch_norm(option: bool | BatchNorm | None) -> BatchNorm | None:
    """A layer with the settings that `option` asks for, but with variables of its own."""
    layer = copy.copy(batch_norm_layer(option))
    if layer is not None:
        layer._tensors = {}
    return layer


class LayerNorm(_Normalization):
    """Gives each sample mean 0 and variance 1 over `axes`, by default the feature axes."""

    def __init__(
        self,
        axes: AxesPick | None = None,
        eps: float = 1e-5,
        init_gamma: Init = 1.0,
        init_beta: Init = 0.0,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(eps, init_gamma, init_beta, name)
        self.axes = axes

    @whole
    def __call__(self, x: ng.Op) -> ng.Op:
        over = _normalised_axes(self, x, self.axes)
        gamma, beta = self._scale_and_shift(x, over)
        return _as_result(gamma * self._standardised(widened(x), over) + beta, x)


class RMSNorm(Layer):
    """`gamma * x / sqrt(mean(x ** 2) + eps)` over `axes`, by default the feature axes."""

    gamma = Owned()

    def __init__(
        self,
        axes: AxesPick | None = None,
        eps: float = 1e-6,
        init_gamma: Init = 1.0,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.axes = axes
        self.eps = not_negative("eps", eps)
        self.init_gamma = init_gamma

    @whole
    def __call__(self, x: ng.Op) -> ng.Op:
        wide, over = widened(x), _normalised_axes(self, x, self.axes)
        gamma = self.variable("gamma", over, self.init_gamma, dtype=x.dtype)
        return _as_result(gamma * (ng.rsqrt(ng.mean(ng.square(wide), over) + self.eps) * wide), x)


def _normalised_axes(layer: Layer, x: ng.Op, axes: AxesPick | None) -> ng.Axes:
    over = x.axes.feature_axes() if axes is None else own_axes(x, axes, layer)
    if not over:
        raise ng.IncompatibleAxesError.at_source(f"{layer} has no axis to normalise over", [x])
    return over


class GroupNorm(_Normalization):
    """Normalises each sample within `groups` runs of channels, over all axes but N."""

    def __init__(
        self,
        groups: int,
        eps: float = 1e-5,
        init_gamma: Init = 1.0,
        init_beta: Init = 0.0,
        channel_axis: AxisPick = "C",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(eps, init_gamma, init_beta, name)
        self.groups = groups
        self.channel_axis = channel_axis

    @whole
    def __call__(self, x: ng.Op) -> ng.Op:
        channel = own_axis(x, self.channel_axis, self)
        if self.groups < 1 or (channel.length or 0) % self.groups:
            raise ng.IncompatibleAxesError.at_source(
                f"{self} cannot divide {channel} into {self.groups} equal groups", [x]
            )
        group = spare_axis(ng.make_axis(self.groups), "group", x.axes)
        member = ng.make_axis()
        grouped = ng.split_axis(widened(x), channel, [group, member])
        standard = self._standardised(grouped, grouped.axes.sample_axes() - group)
        gamma, beta = self._scale_and_shift(x, ng.make_axes(channel))
        return _as_result(gamma * ng.merge_axes(standard, [group, member], channel) + beta, x)
