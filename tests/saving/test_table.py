"""Whatever users can build has a stored form, and comes back the same."""

import dataclasses

import numpy as np
import pytest
from op_table.harness import SHORT, Case
from op_table.reach import SAVABLE

import ngraph_ir as ng
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.saving.table import LENGTH_RULES, PRIMITIVES, definitions

from .editing import seeded

# Base classes, and primitives that only differentiation or the compiler's own copy holds.
NEVER_IN_A_USERS_GRAPH = {
    *("Primitive", "Elementwise", "HostCall", "Region"),
    *("Cotangents", "Guard", "Mosaic", "Packed", "Peak", "RequirementGuard", "Strided"),
    *("AllReduce", "Transfer"),
    *("Factor", "MatrixCall", "SquareSystem", "System"),
}


def sources(table):
    return {entry.source for entry in table.entries.values()}


def test_every_primitive_has_an_entry():
    everything = list(definitions())
    classes = {c for c in everything if isinstance(c, type) and issubclass(c, Primitive)}
    public = {c for c in classes if not c.__name__.startswith("_")}
    assert {c.__name__ for c in public - sources(PRIMITIVES)} == NEVER_IN_A_USERS_GRAPH
    # Only the stable form of safelog has it, and that takes safelog's place when it is compiled.
    functions = {f for f in everything if isinstance(f, Elementwise)}
    assert [f.name for f in functions - sources(PRIMITIVES)] == ["floored"]


def test_every_length_rule_has_an_entry():
    classes = {c for c in definitions() if isinstance(c, type) and dataclasses.is_dataclass(c)}
    rules = {c for c in classes if "lengths" in getattr(c.__call__, "__annotations__", ())}
    assert rules == sources(LENGTH_RULES)


@pytest.mark.parametrize("table", [PRIMITIVES, LENGTH_RULES], ids=["primitives", "rules"])
def test_entries_have_a_codec_for_each_field(table):
    for name, entry in table.entries.items():
        if isinstance(entry.source, type) and entry.form is entry.source.saved_as:
            assert len(entry.form.fields) == len(dataclasses.fields(entry.source)), name


def gradients(result, inputs):
    """First derivatives, and then those of their sum."""
    inputs = [x for x in inputs if x.dtype.kind == "f"]
    first = ng.deriv(ng.sum(ng.square(ng.cast(result, np.float32)), out_axes=()), inputs)
    return first + ng.deriv(ng.as_op(sum(ng.squared_L2(g, out_axes=()) for g in first)), inputs)


@pytest.mark.parametrize("record", SAVABLE, ids=lambda record: record.name)
def test_samples_and_their_gradients_survive(record, round_trip):
    dtype = np.float32 if np.float32 in record.dtypes else record.dtypes[0]
    rng = np.random.default_rng(0)
    for sample in record.samples:
        case = Case(record, sample, dtype, SHORT, unset=True)
        values = case.values(rng)
        results = [case.result, *gradients(case.result, case.inputs)]
        original = seeded(1)
        loaded = round_trip(ng.computation(results, *case.inputs), original)
        # The loaded graph's own derivatives must be those that were saved.
        again = [*loaded.results, *gradients(loaded.results[0], loaded.parameters)]
        expected = original.computation(results, *case.inputs)(*values)
        actual = loaded.transformer.computation(again, *loaded.parameters)(*values)
        assert loaded.results[0].axes.lengths == case.result.axes.lengths
        for got, wanted in zip(actual, expected + expected[1:], strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
