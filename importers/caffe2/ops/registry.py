"""The table of Caffe2's operators, and what their entries share."""

from __future__ import annotations

from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.registry import Operators

_TUNING = """algo allow_broadcast_fastpath convolution_transform_strategy cudnn_exhaustive_search
    cudnn_state deterministic enable_tensor_core engine exhaustive_search float16_compute force_algo
    force_algo_dgrad force_algo_fwd force_algo_wgrad net_pos run_once shared_buffer use_cudnn
    ws_nbytes_limit"""

# Caffe2's helpers also pass `order` and `is_test` to operators that they mean nothing to.
c2_op = Operators("Caffe2", inert=[*_TUNING.split(), "order", "is_test"])


def channels_last(order: str) -> bool:
    if order.upper() not in ("NCHW", "NHWC"):
        raise ModelError(f"the order is {order!r}, not 'NCHW' or 'NHWC'")
    return order.upper() == "NHWC"


def channel(order: str) -> int:
    """The position of the channel."""
    return -1 if channels_last(order) else 1
