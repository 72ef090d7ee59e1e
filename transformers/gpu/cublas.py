"""Matrix products by cuBLAS."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import POINTER, byref, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from functools import cache

from ngraph_ir.op_graph.dtypes import FLOAT64
from ngraph_ir.transformers.gpu.code.routines import Gemm
from ngraph_ir.transformers.gpu.libraries import Library

# What cuBLAS recommends for Hopper; older cards need less.
WORKSPACE_BYTES = 32 * 2**20

_MATRIX = [c_void_p, c_int, c_int, c_longlong]
PROTOTYPES: dict[str, list[type]] = {
    "cublasCreate_v2": [POINTER(c_void_p)],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasGemmStridedBatchedEx": [
        *(c_void_p, *[c_int] * 5),
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),
        *[c_int] * 3,
    ],
}
CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION": 16,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUDA_R_32F": 0,
    "CUDA_R_64F": 1,
    "CUDA_R_16F": 2,
    "CUDA_R_16BF": 14,
}
_TYPES = {"float32": "32F", "float64": "64F", "float16": "16F", "bfloat16": "16BF"}


@cache
def library() -> Library:
    return Library("cublas", PROTOTYPES, "cublasGetStatusString")


class Handle:
    """For one stream of the current context. With a workspace of its own, no call allocates, so
    calls can be captured, and streams do not disturb each other's sums."""

    def __init__(self, stream: int, workspace: int) -> None:
        call, self._handle = library().call, c_void_p()
        call("cublasCreate_v2", byref(self._handle))
        # Setting the stream resets the workspace, so it comes first.
        call("cublasSetStream_v2", self._handle, stream)
        call("cublasSetWorkspace_v2", self._handle, workspace, WORKSPACE_BYTES)
        full_sums = CONSTANTS["CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"]
        call("cublasSetMathMode", self._handle, full_sums)

    def gemm(self, gemm: Gemm, addresses: Sequence[int]) -> None:
        matrices = gemm.a, gemm.b, gemm.c
        a, b, c = (
            (address, CONSTANTS[f"CUDA_R_{_TYPES[x.dtype.name]}"], x.leading, x.step)
            for address, x in zip(addresses, matrices, strict=True)
        )
        is_double = gemm.a.dtype == FLOAT64
        # These have the type of the sums, and are read before the call returns.
        one, zero = (byref((c_double if is_double else c_float)(x)) for x in (1, 0))
        compute = "64F" if is_double else "32F_FAST_TF32" if gemm.tf32 else "32F"
        library().call(
            "cublasGemmStridedBatchedEx",
            self._handle,
            *(CONSTANTS["CUBLAS_OP_T" if x.is_transposed else "CUBLAS_OP_N"] for x in matrices[:2]),
            *(gemm.m, gemm.n, gemm.k, one, *a, *b, zero, *c, gemm.batch),
            CONSTANTS[f"CUBLAS_COMPUTE_{compute}"],
            CONSTANTS["CUBLAS_GEMM_DEFAULT"],
        )
