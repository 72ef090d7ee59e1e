"""Layers that slide a window over depth, height and width."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ngraph_ir import language as ng
from ngraph_ir.nn.activations import Transform, activated
from ngraph_ir.nn.axes import in_order
from ngraph_ir.nn.calls import whole
from ngraph_ir.nn.layer import Forwarded, Init, Layer, Owned
from ngraph_ir.nn.linear import Finished
from ngraph_ir.nn.normalization import BatchNorm
from ngraph_ir.op_graph.axes import AxisPick
from ngraph_ir.op_graph.errors import did_you_mean

Spatial: TypeAlias = "AxisPick | Sequence[AxisPick] | Mapping[str, AxisPick]"
Steps: TypeAlias = int | Mapping[str, int]
Padding: TypeAlias = int | str | tuple[int, int] | Mapping[str, int | str | tuple[int, int]]

_SPATIAL = ("D", "H", "W")


class _Frame:
    """An input whose axes are renamed to their roles C, D, H and W, and the way back."""

    def __init__(self, layer: Layer, x: ng.Op, channel: Any, spatial: Spatial) -> None:
        channels = [channel] if isinstance(channel, str | ng.Axis) else list(channel)
        if isinstance(spatial, Mapping):
            given = _by_role(spatial, _SPATIAL, "spatial_axes")
        else:
            picks = [spatial] if isinstance(spatial, str | ng.Axis) else list(spatial)
            given = _trailing(picks, _SPATIAL, "spatial_axes")
        given |= _trailing(channels, ("C",), "channel_axes")
        names = {role: getattr(pick, "name", pick) for role, pick in given.items()}
        if len(set(names.values()) - {"N"}) < len(names):
            raise ng.IncompatibleAxesError.at_source(f"each role needs an axis of its own: {names}")
        names |= {r: r for r in _SPATIAL if r not in names and r not in names.values()}
        roles = {name: role for role, name in names.items() if name in x.axes}
        problem, hint = None, "say which is which with channel_axes= and spatial_axes="
        if "N" not in x.axes:
            problem = "needs the batch axis 'N'"
            hint = "give that name with ng.rename, or add the axis with ng.expand_dims"
        elif unknown := [name for name in x.axes.names if name != "N" and name not in roles]:
            problem = f"has no role for the axes {unknown}"
        elif not set(roles.values()) & set(_SPATIAL):
            problem = "needs a spatial axis"
        if problem:
            raise ng.IncompatibleAxesError.at_source(f"{layer} {problem}", [x], hint)
        self._names = {**names, **{role: x.axes[x.axes.index(n)] for n, role in roles.items()}}
        self.x = _renamed(x, roles)

    def restored(self, y: ng.Op) -> ng.Op:
        names = {role: name for role, name in self._names.items() if role in y.axes}
        return _renamed(in_order(y, self.x.axes), names)


def _renamed(x: ng.Op, names: Mapping[Any, Any]) -> ng.Op:
    changed = {old: new for old, new in names.items() if old != getattr(new, "name", new)}
    return ng.map_roles(x, changed) if changed else x


def _trailing(values: Sequence[Any], roles: Sequence[str], what: str) -> dict[str, Any]:
    if isinstance(values, Mapping) or not 1 <= len(values) <= len(roles):
        raise ng.GraphError.at_source(
            f"{what} must list the last 1 to {len(roles)} of {', '.join(roles)}, not {values}"
        )
    return dict(zip(roles[-len(values) :], values, strict=True))


def _by_role(values: Mapping[str, Any], roles: Sequence[str], what: str) -> dict[str, Any]:
    for key in values:
        if key not in roles:
            raise ng.GraphError.at_source(
                f"{what} has the unknown key {key!r}", hint=did_you_mean(str(key), roles)
            )
    return dict(values)


class _Window:
    """The roles that a window slides along, and the options of each."""

    def __init__(self, sizes: dict[str, int], roles: Sequence[str], **options: Any) -> None:
        self.options = {
            what: _by_role(value, roles, what)
            if isinstance(value, Mapping)
            else dict.fromkeys(sizes, value)
            for what, value in options.items()
        }
        named = set(sizes).union(*self.options.values())
        self.sizes = {role: sizes.get(role, 1) for role in roles if role in named}

    def completed(self, x: ng.Op) -> ng.Op:
        """`x` with a length of 1 for each of the window's axes that it lacks."""
        absent = {role: 1 for role in self.sizes if role not in x.axes}
        return ng.broadcast(x, x.axes + absent) if absent else x

    def trimmed(self, y: ng.Op, x: ng.Op) -> ng.Op:
        """`y` without the axes that `completed` added, unless padding has made them longer."""
        for axis in y.axes - x.axes:
            if axis.name in self.sizes and axis.length == 1:
                y = ng.slice_along_axis(y, axis, 0)
        return y


class _Filters(Layer):
    """The weights of a convolution or its transpose, for an input whose axes have their roles."""

    W = Owned()

    def __init__(self, transposed: bool) -> None:
        self._transposed = transposed
        self.filter_shape: Sequence[int] = ()
        self.init: Init = None
        self.strides: Steps = 1
        self.padding: Padding = 0
        self.dilation: Steps = 1
        self.groups = 1

    def window(self) -> _Window:
        shape = self.filter_shape
        if not isinstance(shape, Sequence) or not 2 <= len(shape) <= 4:
            raise ng.GraphError.at_source(
                f"filter_shape is (W, K), (H, W, K) or (D, H, W, K), not {shape}"
            )
        sizes = _trailing(shape[:-1], _SPATIAL, "filter_shape")
        return _Window(
            sizes, _SPATIAL, strides=self.strides, padding=self.padding, dilation=self.dilation
        )

    @whole
    def __call__(self, x: ng.Op) -> ng.Op:
        window = self.window()
        whole = window.completed(x if "C" in x.axes else ng.broadcast(x, x.axes + {"C": 1}))
        channel = whole.axes[whole.axes.index("C")]
        made = ng.make_axis(self.filter_shape[-1], "K")
        taps = ng.make_axes({role: window.sizes.get(role, 1) for role in _SPATIAL})
        first, last = (made, channel) if self._transposed else (channel, made)
        axes = self._of_one_group(first) + taps + last
        filters = self._weight("W", axes, self.init, x, made)
        for role in _SPATIAL:
            if role not in window.sizes:
                filters = ng.slice_along_axis(filters, role, 0)
        slide: Any = ng.conv_transpose if self._transposed else ng.conv
        y = slide(whole, filters, list(window.sizes), "C", groups=self.groups, **window.options)
        return ng.map_roles(window.trimmed(y, x), {"K": "C"})

    def _of_one_group(self, channels: ng.Axis) -> ng.Axis:
        if self.groups == 1:
            return channels
        count = ng.make_axes(channels).size
        if self.groups < 1 or count % self.groups:
            raise ng.IncompatibleAxesError.at_source(
                f"cannot divide {channels} into {self.groups} equal groups"
            )
        return ng.make_axis(count // self.groups, channels.name)


class Convolution(Finished):
    """`conv`, then a bias per channel (if `bias_init`) or a batch norm, then the activation.

    `filter_shape` is `(W, K)`, `(H, W, K)` or `(D, H, W, K)`, and `conv.W` is `(C, D, H, W, K)`.
    Strides, padding and dilation are one value for those dimensions, or a dict by 'D', 'H', 'W'.
    """

    filter_shape = Forwarded("conv.filter_shape")
    filter_init = Forwarded("conv.init")
    strides = Forwarded("conv.strides")
    padding = Forwarded("conv.padding")
    dilation = Forwarded("conv.dilation")
    groups = Forwarded("conv.groups")
    _transposed = False

    def __init__(
        self,
        filter_shape: Sequence[int],
        filter_init: Init,
        strides: Steps = 1,
        padding: Padding = 0,
        dilation: Steps = 1,
        bias_init: Init = None,
        activation: Transform = None,
        batch_norm: bool | BatchNorm = False,
        *,
        groups: int = 1,
        name: str | None = None,
    ) -> None:
        self.conv = _Filters(self._transposed)
        super().__init__(bias_init, activation, batch_norm, name)
        self.filter_shape, self.filter_init, self.groups = filter_shape, filter_init, groups
        self.strides, self.padding, self.dilation = strides, padding, dilation
        self.conv.window()

    def __call__(
        self, x: ng.Op, channel_axes: AxisPick = "C", spatial_axes: Spatial = _SPATIAL
    ) -> ng.Op:
        """The result has the axes of `x` in their order, and then the channel if `x` had none."""
        frame = _Frame(self, x, channel_axes, spatial_axes)
        return activated(self.activation, frame.restored(self._shifted(self.conv(frame.x))))


class Deconvolution(Convolution):
    """The transpose of `Convolution`; `conv.W` is `(K, D, H, W, C)`."""

    _transposed = True


class Pooling(Layer):
    """The maximum or average in windows. `pool_shape` is the last 1 to 4 of `C, D, H, W`."""

    def __init__(
        self,
        pool_shape: Sequence[int],
        strides: Steps = 1,
        padding: Padding = 0,
        pool_type: str = "max",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.pool_shape = pool_shape
        self.strides = strides
        self.padding = padding
        self.pool_type = pool_type
        self._window()

    @whole
    def __call__(
        self, x: ng.Op, channel_axes: AxisPick = "C", spatial_axes: Spatial = _SPATIAL
    ) -> ng.Op:
        frame, window = _Frame(self, x, channel_axes, spatial_axes), self._window()
        strides = dict.fromkeys(window.sizes, 1) | window.options["strides"]
        whole = window.completed(frame.x)
        y = ng.pool(whole, window.sizes, self.pool_type, strides, window.options["padding"])
        return frame.restored(window.trimmed(y, frame.x))

    def _window(self) -> _Window:
        if self.pool_type not in ("max", "avg"):
            raise ng.GraphError.at_source(f"pool_type is 'max' or 'avg', not {self.pool_type!r}")
        roles, shape = ("C", *_SPATIAL), self.pool_shape
        sizes = _trailing([shape] if isinstance(shape, int) else shape, roles, "pool_shape")
        return _Window(sizes, roles, strides=self.strides, padding=self.padding)
