"""Which records call Python, so that the generic tests know where to expect a refusal."""

import numpy as np

import ngraph_ir as ng
from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.op_graph.ops.fourier import Fourier

from .harness import SHORT, Case
from .records import RECORDS


def first_case(record):
    dtype = np.float32 if np.float32 in record.dtypes else record.dtypes[0]
    return Case(record, record.samples[0], dtype, SHORT)


def host_calls(results):
    ops = with_nested(ng.Op.ordered_ops(results))
    return [op._primitive for op in ops if isinstance(op._primitive, HostCall)]


def needs_python(results):
    """Whether `gpu` and the exports must refuse the graph."""
    return not all(isinstance(call, Fourier) for call in host_calls(results))


_RESULTS = [(record, first_case(record).result) for record in RECORDS]
NEEDING_PYTHON = [record for record, result in _RESULTS if needs_python(result)]
PORTABLE = [record for record, result in _RESULTS if not needs_python(result)]
SAVABLE = [record for record, y in _RESULTS if all(call.is_own for call in host_calls(y))]
