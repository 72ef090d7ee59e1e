"""The fuzzer's graphs give the bits of the cpu transformer once they are exported."""

import dataclasses
import warnings

import pytest
from fuzz.checking import _builds
from fuzz.generator import random_program
from fuzz.program import Built
from op_table.reach import host_calls

import ngraph_ir as ng
from ngraph_ir.native_export.models import UnexportableError

from .loading import bits, exported

pytestmark = pytest.mark.slow


def compared(seed, family, folder):
    """How many sets of lengths it has been compared at. Each call goes on from the last's state."""
    program = dataclasses.replace(random_program(seed, family), placement={})
    bounds = _builds(program)
    built = Built(program, bounds[0]) if program.free else bounds[0]
    options = {"instruction_set": program.options.get("instruction_set"), "threads": 1}
    transformer = ng.transformers.make_transformer_factory("cpu", seed=seed, **options)()
    for variable, value in built.state.items():
        transformer.set(variable, value)
    computation = transformer.computation(built.results, *built.parameters)
    if computation._is_staged or any("sparse" in line for line in program.lines):
        return 0
    if host_calls(built.results):  # It is refused, or is a transform, which has other bits.
        return 0

    def lengths_of(bound):
        return {name: bound.lengths[name] for name in program.free}

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = exported(folder, computation, threads=seed % 3 + 1)
        except UnexportableError as error:
            assert "lengths=" in str(error)
            caught.append(error)
    if caught:
        (folder := folder / "with_lengths").mkdir()
        model = exported(folder, computation, lengths=[*map(lengths_of, bounds)])
    for bound in bounds:
        arguments = built.arguments(bound)
        lengths = [lengths_of(bound)[name] for name in model.export.lengths]
        wanted = [x for x in computation(*arguments) if x is not None]
        assert bits(model(lengths, *arguments)) == bits(wanted), f"seed {seed}:\n{program}"
    return len(bounds)


@pytest.mark.parametrize(
    ("family", "count"), [(None, 20), ("large", 5), ("attention", 2), ("narrow", 5)], ids=str
)
def test_random_graphs(family, count, tmp_path_factory):
    counts = [compared(seed, family, tmp_path_factory.mktemp("export")) for seed in range(count)]
    assert sum(counts) >= count
