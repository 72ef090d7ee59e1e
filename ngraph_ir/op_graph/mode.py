"""Whether the ops that are being built serve training or inference."""

from contextvars import ContextVar

inference: ContextVar[bool] = ContextVar("ngraph_ir.inference", default=False)
