"""Exports the fuzzer's graphs, and compares with its oracle."""

import contextlib
import dataclasses
import re
from functools import partial
from unittest import mock

from fuzz import oracle
from fuzz.checking import _builds
from fuzz.generator import random_program
from fuzz.oracle import TooClose, compare
from fuzz.program import Built
from op_table.reach import needs_python

import ngraph_ir as ng

from .support import exported

# Draws come from the runtime's generator, so they have no oracle.
_DRAWS = re.compile("uniform|normal|dropout|categorical|permutation")
# A layer with stored filters cannot slide along an empty axis.
_EMPTY_WINDOWS = re.compile(r"running (Conv|FusedConv|AveragePool|MaxPool) node")
# ONNX Runtime's Sigmoid is right to a few roundings of 1, and not of its result.
RUNTIME_ERRORS = mock.patch.object(oracle, "_LOGS_OF_SUMS", {*oracle._LOGS_OF_SUMS, "sigmoid"})


def check(seed, folder, family=None):
    return check_program(dataclasses.replace(random_program(seed, family), placement={}), folder)


@RUNTIME_ERRORS
def check_program(program, folder):
    """How many runs were compared. A graph that the export refuses has none."""
    if _DRAWS.search("\n".join(program.lines)):
        return 0
    bounds = _builds(program)
    built = Built(program, bounds[0]) if program.free else bounds[0]
    transformer = ng.transformers.make_transformer_factory("numpy")()
    for variable, value in built.state.items():
        transformer.set(variable, value)
    reference = transformer.computation(built.results, *built.parameters)
    if reference._written or "sparse" in str(program) or needs_python(built.results):
        return 0
    model = exported(folder, reference)
    runs = 0
    for bound in bounds:
        arguments = built.arguments(bound)
        try:
            reference(*arguments)
        except (ng.AxisError, ng.OutOfRangeError):
            continue
        for run in (model, model.imported()):
            try:
                actual = run(*arguments)
            except Exception as error:
                is_empty = 0 in bound.lengths.values() or reference._is_staged
                if run is model and is_empty and _EMPTY_WINDOWS.search(str(error)):
                    break
                raise
            with contextlib.suppress(TooClose):
                compare(actual, partial(reference, *arguments), bound.lengths)
                runs += 1
    return runs
