"""The engines that a workload may be written for."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

OURS, LLAMA_CPP = "ngraph_ir", "llama.cpp"
# ngraph_ir with its batch and sequence axes unset, and with an image's height and width too.
FREE_LENGTHS, FREE_SIDES = "free lengths", "free height and width"
TRANSFORMER_VARIABLE = "BENCH_TRANSFORMER"
# In a whole job, the folder in which a peer keeps its disk cache.
PEER_CACHE_VARIABLE = "BENCH_PEER_CACHE"


@dataclass(frozen=True)
class Engine:
    """`builder` names a workload's function for it; `reset` runs before each case is built.

    The case is built within `placing`.
    """

    builder: str
    reset: Callable[[], None] = lambda: None
    placing: Callable[[], AbstractContextManager[object]] = nullcontext


def uses_gpu() -> bool:
    """PyTorch runs wherever ngraph_ir does."""
    return os.environ.get(TRANSFORMER_VARIABLE) == "gpu"


def torch_wait() -> Callable[[object], None] | None:
    """A step's `wait` in PyTorch, which is asynchronous on a card."""
    import torch

    return (lambda _: torch.cuda.synchronize()) if uses_gpu() else None


def _torch_device() -> AbstractContextManager[object]:
    if not uses_gpu():
        return nullcontext()
    import torch

    # Both sides compute in full float32, and cuDNN may choose its fastest algorithm.
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    return torch.device("cuda")


def choose_transformer() -> None:
    from ngraph_ir import transformers

    if name := os.environ.get(TRANSFORMER_VARIABLE):
        transformers.set_transformer_factory(transformers.make_transformer_factory(name))


def _forget_compiled_torch_code() -> None:
    """Otherwise a call would first test the guards of earlier sizes."""
    import torch

    torch.compiler.reset()


ENGINES = {
    OURS: Engine("with_ngraph_ir", choose_transformer),
    "torch": Engine("with_torch", placing=_torch_device),
    "torch.compile": Engine("with_torch_compile", _forget_compiled_torch_code, _torch_device),
    "jax": Engine("with_jax"),
    "onnxruntime": Engine("with_onnxruntime"),
    "openvino": Engine("with_openvino"),
    LLAMA_CPP: Engine("with_llama_cpp"),
    "numpy": Engine("with_numpy"),
    "scipy": Engine("with_scipy"),
    FREE_LENGTHS: Engine("with_free_lengths", choose_transformer),
    FREE_SIDES: Engine("with_free_sides", choose_transformer),
}
DEFAULT_ENGINES = [
    OURS,
    "torch",
    "torch.compile",
    "jax",
    "onnxruntime",
    "openvino",
    "numpy",
    "scipy",
]
