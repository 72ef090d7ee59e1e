"""What a program may have chosen for its process. To look imports nothing of the compiler."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

# What `set_transformer_factory` was given.
factory: Callable[[], Any] | None = None
# Whether an ONNX op has been registered from outside this package.
has_registered_ops = False
# What marks the elements that `debug_nans` takes for faults; nothing outside it.
fault_tests: ContextVar[tuple[Callable[[Any], Any], ...]]
fault_tests = ContextVar("ngraph_ir.faults", default=())
# The tags of the `ng.metadata` blocks that are open.
block_metadata: ContextVar[Mapping[str, Any]] = ContextVar("ngraph_ir.metadata")
