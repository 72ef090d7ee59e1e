"""A tensor compiler whose IR has named axes. Use it as `import ngraph_ir as ng`."""

import pkgutil
from typing import TYPE_CHECKING, Any

from ngraph_ir import language, op_graph, transformers
from ngraph_ir.language import *  # noqa: F403
from ngraph_ir.transformers.debugging import debug_nans
from ngraph_ir.transformers.evaluation import evaluate
from ngraph_ir.transformers.signature import computation
from ngraph_ir.version import __version__ as __version__

if TYPE_CHECKING:
    from ngraph_ir import importers, nn, shaped, testing
    from ngraph_ir.functional.gradients import grad, value_and_grad
    from ngraph_ir.functional.jit import jit
    from ngraph_ir.functional.mapping import to_device, tree_map
    from ngraph_ir.functional.tensors import Tensor, tensor
    from ngraph_ir.quantizing import quantize
    from ngraph_ir.saving import LoadedGraph, SavedFileError, load, load_tensors, save
    from ngraph_ir.viewing import Drawing, visualize

# Imported on first use, to keep `import ngraph_ir` quick.
_LATE = {
    **{name: f"{name}:" for name in ("importers", "nn", "shaped", "testing")},
    "grad": "functional.gradients:grad",
    "value_and_grad": "functional.gradients:value_and_grad",
    "jit": "functional.jit:jit",
    "to_device": "functional.mapping:to_device",
    "tree_map": "functional.mapping:tree_map",
    "Tensor": "functional.tensors:Tensor",
    "tensor": "functional.tensors:tensor",
    "quantize": "quantizing:quantize",
    "LoadedGraph": "saving:LoadedGraph",
    "SavedFileError": "saving:SavedFileError",
    "load": "saving:load",
    "load_tensors": "saving:load_tensors",
    "save": "saving:save",
    "Drawing": "viewing:Drawing",
    "visualize": "viewing:visualize",
}


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(f"module 'ngraph_ir' has no attribute {name!r}")
    globals()[name] = pkgutil.resolve_name(f"ngraph_ir.{_LATE[name]}")
    return globals()[name]


def __dir__() -> list[str]:
    return __all__.copy()


__all__ = [
    "Drawing",
    "LoadedGraph",
    "SavedFileError",
    "Tensor",
    "computation",
    "debug_nans",
    "evaluate",
    "grad",
    "importers",
    "jit",
    "load",
    "load_tensors",
    "nn",
    "op_graph",
    "quantize",
    "save",
    "shaped",
    "tensor",
    "testing",
    "to_device",
    "transformers",
    "tree_map",
    "value_and_grad",
    "visualize",
]
__all__ += language.__all__
