"""Linear algebra by LAPACK. A matrix is a pair of axis names, and other axes are batch axes."""

from ngraph_ir.linalg.factoring import cholesky, eigh, qr, svd
from ngraph_ir.linalg.solving import inv, logdet, lstsq, solve, solve_triangular
from ngraph_ir.op_graph.linalg.matrix_call import LinAlgError

__all__ = [
    "LinAlgError",
    "cholesky",
    "eigh",
    "inv",
    "logdet",
    "lstsq",
    "qr",
    "solve",
    "solve_triangular",
    "svd",
]
