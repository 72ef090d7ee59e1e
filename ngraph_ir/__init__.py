"""A tensor compiler whose IR has named axes. Use it as `import ngraph_ir as ng`."""

from importlib import import_module
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any

from ngraph_ir.collector import collector_paused
from ngraph_ir.forking import no_fork
from ngraph_ir.version import __version__ as __version__

if TYPE_CHECKING:
    from ngraph_ir import (
        fft,
        importers,
        language,
        linalg,
        nn,
        op_graph,
        shaped,
        testing,
        transformers,
    )
    from ngraph_ir.callbacks import callback
    from ngraph_ir.functional.custom_vjp import custom_vjp
    from ngraph_ir.functional.gradients import grad, hessian, jacobian, value_and_grad
    from ngraph_ir.functional.jit import jit
    from ngraph_ir.functional.mapping import to_device, tree_leaves, tree_map
    from ngraph_ir.functional.stepping import disable_jit
    from ngraph_ir.functional.tensors import Tensor, tensor
    from ngraph_ir.functional.vmap import vmap
    from ngraph_ir.language import *  # noqa: F403
    from ngraph_ir.native_export import export_native
    from ngraph_ir.onnx_export import export_onnx
    from ngraph_ir.op_graph.trees import setting
    from ngraph_ir.quantizing import quantize
    from ngraph_ir.saving import LoadedGraph, SavedFileError, load, load_tensors, save
    from ngraph_ir.transformers.debugging import debug_nans
    from ngraph_ir.transformers.evaluation import evaluate
    from ngraph_ir.transformers.signature import computation
    from ngraph_ir.viewing import Drawing, visualize

_FOLDERS = __spec__.submodule_search_locations
# All is imported on first use, since a model that the disk cache has needs hardly any of it.
_PACKAGES = ("fft", "importers", "linalg", "nn", "op_graph", "shaped", "testing", "transformers")
_LATE = {
    "callback": "callbacks",
    "computation": "transformers.signature",
    "debug_nans": "transformers.debugging",
    "evaluate": "transformers.evaluation",
    "grad": "functional.gradients",
    "value_and_grad": "functional.gradients",
    "jacobian": "functional.gradients",
    "hessian": "functional.gradients",
    "custom_vjp": "functional.custom_vjp",
    "vmap": "functional.vmap",
    "tree_leaves": "functional.mapping",
    "jit": "functional.jit",
    "disable_jit": "functional.stepping",
    "setting": "op_graph.trees",
    "to_device": "functional.mapping",
    "tree_map": "functional.mapping",
    "Tensor": "functional.tensors",
    "tensor": "functional.tensors",
    "export_native": "native_export",
    "export_onnx": "onnx_export",
    "quantize": "quantizing",
    "LoadedGraph": "saving",
    "SavedFileError": "saving",
    "load": "saving",
    "load_tensors": "saving",
    "save": "saving",
    "Drawing": "viewing",
    "visualize": "viewing",
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        globals()[name] = _imported(name)
    elif name in _LATE:
        globals()[name] = getattr(_imported(_LATE[name]), name)
    # An import of a submodule asks here first.
    elif name == "__all__" or not (name[:1] == "_" or PathFinder.find_spec(name, _FOLDERS)):
        ops = _imported("language")
        globals().update({each: getattr(ops, each) for each in ops.__all__})
        globals()["__all__"] = [*_PACKAGES, *_LATE, *ops.__all__]
    if name not in globals():
        raise AttributeError(f"module 'ngraph_ir' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return __getattr__("__all__").copy()


def _imported(name: str) -> Any:
    with no_fork, collector_paused():
        return import_module(f"ngraph_ir.{name}")


if TYPE_CHECKING:
    __all__ = [
        "Drawing",
        "LoadedGraph",
        "SavedFileError",
        "Tensor",
        "callback",
        "computation",
        "custom_vjp",
        "debug_nans",
        "disable_jit",
        "evaluate",
        "export_native",
        "export_onnx",
        "fft",
        "grad",
        "hessian",
        "importers",
        "jacobian",
        "jit",
        "linalg",
        "load",
        "load_tensors",
        "nn",
        "op_graph",
        "quantize",
        "save",
        "setting",
        "shaped",
        "tensor",
        "testing",
        "to_device",
        "transformers",
        "tree_leaves",
        "tree_map",
        "value_and_grad",
        "visualize",
        "vmap",
    ]
    __all__ += language.__all__
