"""Several independent copies of a layer, computed together."""

from __future__ import annotations

from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.functional.tracing import inlined
from ngraph_ir.functional.vmap import vmap
from ngraph_ir.nn.calls import whole
from ngraph_ir.nn.layer import Layer
from ngraph_ir.nn.members import ensemble_axes
from ngraph_ir.op_graph.axes import AxesLike


class Ensemble(Layer):
    """`layer` with weights and running statistics of its own at each position of `axis`.

    The layer does not see the axis. An input that has it gives each member its own part, and one
    that lacks it is shared. Each result has the axis first, and so has each variable.
    """

    def __init__(self, layer: Layer, axis: AxesLike, *, name: str | None = None) -> None:
        super().__init__(name=name)
        if not isinstance(layer, Layer):
            raise TypeError(f"an ensemble is of a layer, not of {layer!r}; see nn.Preprocess")
        axes = ng.make_axes(() if isinstance(axis, str | int) else axis)
        if len(axes) != 1 or not axes[0].length:
            raise ng.AxisError.at_source(
                f"an ensemble takes one axis with a length, as in {{'member': 5}}, not {axis!r}"
            )
        self.layer, self.axis = layer, axes[0]

    @whole
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        token = ensemble_axes.set((*ensemble_axes.get(), self.axis))
        try:
            result = inlined(vmap(self.layer, self.axis), args, kwargs)
        finally:
            ensemble_axes.reset(token)
        self._require_own_variables()
        return result

    def _require_own_variables(self) -> None:
        for prefix, layer in self.layer._tree():
            for name, tensor in layer._lasting().items():
                if name not in layer._tensors and tensor.is_trainable:
                    raise ng.GraphError.at_source(
                        f"{self} cannot give each member its own {prefix}{name}, "
                        "which was made with ng.variable",
                        [tensor],
                        "make it with self.variable; to share it among the members, pass it to "
                        "self.variable as the init",
                    )
