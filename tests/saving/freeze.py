"""Adds a fixture for whatever the existing ones lack. Run `python -m saving.freeze` in `tests/`.

A fixture is a saved graph, beside an .npz file of its inputs and of what it gave when it was saved.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from op_table.harness import SHORT, Case
from op_table.reach import SAVABLE
from op_table.record import DTYPES
from scipy.sparse import csr_array

import ngraph_ir as ng
from ngraph_ir.op_graph.axes import DerivedAxis
from ngraph_ir.op_graph.enough import enough_of
from ngraph_ir.op_graph.lengths import Least
from ngraph_ir.op_graph.ops.checks import NoDerivative, assertion
from ngraph_ir.op_graph.ops.leaves import WidenedConstant
from ngraph_ir.op_graph.ops.resizing import ScaledInFloat32
from ngraph_ir.op_graph.ops.sparse import is_sparse
from ngraph_ir.op_graph.ops.stretching import Joint, Stretch

from .editing import contents, seeded
from .test_table import gradients

FIXTURES = Path(__file__).parents[1] / "fixtures" / "saved"


def words(node, key=None):
    if isinstance(node, dict | list):
        for inner, each in node.items() if isinstance(node, dict) else ((key, x) for x in node):
            yield from words(each, inner)
    elif isinstance(node, str | bool) and "/" not in str(node):
        yield key, node


def features(path):
    """The ops and rules of a file, each also with every word and flag among its attributes."""
    graph, _ = contents(path)
    found = set()
    for entry in graph["ops"] + graph["axes"]:
        name = next(((kind, entry[kind]) for kind in ("op", "rule") if kind in entry), ("axis", ""))
        if "count" in entry:
            name = "axis", "count"
        found |= {name, *((*name, *pair) for pair in words(entry.get("with", {})))}
    return found


def frozen_features():
    return set().union(*map(features, FIXTURES.glob("*.safetensors")))


def candidates():
    """Pairs of results and `{placeholder: value}`, the simpler first."""
    rng, cases = np.random.default_rng(0), []
    for record in SAVABLE:
        dtype = np.float32 if np.float32 in record.dtypes else record.dtypes[0]
        cases += [Case(record, sample, dtype, SHORT, unset=True) for sample in record.samples]
    cases.sort(key=lambda case: sum(value.size for value in case.values(rng)))
    feeds = [dict(zip(case.inputs, case.values(rng), strict=True)) for case in cases]
    for case, values in zip(cases, feeds, strict=True):
        yield [case.result], values
    for case, values in zip(cases, feeds, strict=True):
        yield from (([each], values) for each in gradients(case.result, case.inputs))
    yield from effects()
    yield from others()
    yield from counted()


def effects():
    count, x = ng.variable({"A": 2}, initial_value=1), ng.placeholder({"T": None})
    values = {x: np.array([1, -2, 3], np.float32)}

    def step(total, term):
        def add():
            return ng.sequential([ng.assign(count[0], count[0] + 1), ng.PrintOp(term)])

        return total + ng.cond(term > 0, add, lambda: ng.uniform(term)) * count[1], None

    total, _ = ng.scan(step, ng.constant(0), x, "T")
    yield [total, count, ng.deriv(total, count)], values
    scratch = ng.temporary(x.axes)
    yield [ng.sequential([ng.doall([ng.assign(scratch[1:], 2)]), scratch * x])], values


def others():
    """What the op table has no sample of. The matrix is fed as SciPy's, and stored dense."""
    x = ng.placeholder({"W": None})
    values = {x: np.arange(6, dtype=np.float32)}
    yield [ng.cast(ng.cast(x, dtype), np.float32) for dtype in DTYPES], values
    narrow = WidenedConstant(np.arange(2, dtype=np.float16), ng.make_axes({"B": 2}))
    yield [x * ng.Op(narrow)[1]], values
    for padding in ("valid", "same", "same_lower", "causal", "full"):
        yield [ng.conv(x, ng.constant([1, 10], {"W": 2}), "W", padding=padding)], values
    shorter = DerivedAxis(ng.make_axis(name="least"), Least(), [x.axes[0], ng.make_axis(4)])
    yield [ng.arange(shorter)], values
    yield [ng.arange(DerivedAxis(ng.make_axis(name="S"), ScaledInFloat32(0.7), x.axes))], values
    yield [ng.sequential([assertion(x >= 0, "negative"), ng.Op(NoDerivative("none"), x)])], values
    matrix = ng.sparse_placeholder({"row": 2, "W": 6})
    product = ng.dot(matrix, x)
    yield [product, *gradients(product, [x])], {**values, matrix: np.eye(2, 6, 1, np.float32)}


def counted():
    """Lengths that regions decide, and those that only a run can broadcast."""
    x = ng.placeholder({"W": None})
    values = {x: np.array([1, -2, 3, 4], np.float32)}
    either = ng.cond(x[0] > 0, lambda: x[x > 0], lambda: x * 2)
    yield [either, *gradients(either, [x])], values
    yield [ng.while_loop(lambda v: ng.tensor_size(v) > 1, lambda v: v[1:], x[x > 0])], values
    positions = ng.arange(enough_of(x.axes[0], last := ng.argmax(x)))
    yield [ng.sum(ng.where(positions < last, positions, 0), "W")], values
    one = x[x < 0]
    joint = DerivedAxis(x.axes[0], Joint(), [*one.axes, *x.axes])
    stretched = ng.Op(Stretch(ng.make_axes(joint)), one)
    yield [stretched, *gradients(stretched, [x])], values


def fed(parameters, arrays):
    pairs = zip(parameters, arrays, strict=True)
    return [csr_array(array) if is_sparse(op) else array for op, array in pairs]


def main():
    covered, results, inputs = frozen_features(), [], {}
    with TemporaryDirectory() as scratch:
        trial = Path(scratch, "trial")
        for ops, values in candidates():
            ng.save(trial, ng.computation(ops, *values))
            if new := features(trial) - covered:
                covered |= new
                results += ops
                inputs |= values
    if not results:
        return print("no candidate has anything that the fixtures lack; add one to `others`")
    stem = FIXTURES / f"ops-{len(list(FIXTURES.glob('ops-*.npz'))) + 1}"
    computation = seeded(1).computation(results, *inputs)
    ng.save(stem.with_suffix(".safetensors"), computation)
    arrays = {f"input{i}": value for i, value in enumerate(inputs.values())}
    arrays |= {
        f"result{i}": value for i, value in enumerate(computation(*fed(inputs, inputs.values())))
    }
    np.savez_compressed(stem, **arrays)
    print(f"wrote {stem}")


if __name__ == "__main__":
    main()
