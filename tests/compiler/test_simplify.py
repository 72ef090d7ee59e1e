"""For each rewrite, a graph in which it fires and one in which it must not."""

import re

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.op_graph.ops.arithmetic import ADD, NEGATIVE
from ngraph_ir.transformers.passes import regions, simplify
from ngraph_ir.transformers.passes.rewriting import rule
from ngraph_ir.transformers.passes.verify import MalformedIRError

VALUES = [0.0, -0.0, 1.5, -3, np.inf, np.nan]
A, B = ng.make_axis(len(VALUES), "A"), ng.make_axis(2, "B")


def whole(x):
    return ng.cast(x, np.int32)


def of_slices(x, second):
    return ng.deriv(x[:2], x, x[:2]) + ng.deriv(x[second], x, x[second])


CASES = {
    "equal ops merge": (lambda x: ng.sin(x) + ng.sin(x), "sin add"),
    "constants fold": (lambda x: x * (ng.constant(2.0) + 1), "multiply"),
    "large constants do not": (
        lambda x: ng.sum(x * ng.arange({"C": 2000}), "C"),
        "iota cast cast multiply sum",
    ),
    "minus zero goes": (lambda x: (x - 0.0) + -0.0, ""),
    "plus zero stays": (lambda x: x + 0.0, "add"),
    "times one": (lambda x: x * 1 * -1, "negative"),
    "a float times zero stays": (lambda x: x * 0, "multiply"),
    "an integer times zero": (lambda x: whole(x) * 0, "broadcast"),
    "by a power of two": (lambda x: x / 4, "multiply"),
    "by three": (lambda x: x / 3, "divide"),
    "negated twice": (lambda x: ng.negative(-x), ""),
    "a square": (lambda x: x**2, "multiply"),
    "a root": (lambda x: abs(x) ** 0.5, "absolute power"),
    "a lossless cast": (lambda x: ng.cast(ng.cast(x, "f8"), "f4"), ""),
    "a lossy cast": (lambda x: ng.cast(ng.cast(x, "f2"), "f4"), "cast cast"),
    "a whole slice": (lambda x: x[:], ""),
    "a reversal": (lambda x: x[::-1], "slice"),
    "broadcast last": (lambda x: ng.sin(ng.broadcast(x, [A, B])), "sin broadcast"),
    "equal choices": (lambda x: ng.where(x > 0, x, x), ""),
    "a sum over nothing": (lambda x: ng.sum(x[:0], "A"), ""),
    "repeated rows": (
        lambda x: ng.dot(ng.broadcast(x, [B, A]), ng.constant(np.ones((6, 3)), {"A": 6, "C": 3})),
        "multiply sum broadcast",
    ),
    "gradients of separate slices": (
        lambda x: of_slices(x, slice(2, 5)),
        "slice add slice add mosaic",
    ),
    "of overlapping ones": (
        lambda x: of_slices(x, slice(1, 5)),
        "slice add update slice slice add update",
    ),
    "a vector product": (lambda x: ng.dot(x, x), "multiply sum"),
}


@pytest.mark.parametrize("case", CASES)
def test_rewrites_keep_every_value(case):
    build, remaining = CASES[case]
    x = ng.placeholder([A])
    cpu, reference = (
        ng.transformers.make_transformer_factory(name)().computation(build(x), x)
        for name in ("cpu", "numpy")
    )
    labels = re.findall(r"= (\w+)\(", cpu.ir("simplified"))
    assert [label for label in labels if label not in ("argument", "constant")] == remaining.split()
    actual, expected = cpu(VALUES), reference(VALUES)
    np.testing.assert_allclose(actual, expected, 1e-6)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


def test_ops_on_different_devices_are_not_merged():
    x = ng.placeholder([A])
    y = ng.sin(x, metadata={"device_id": "0"}) + ng.sin(x, metadata={"device_id": "1"})
    text = ng.transformers.make_transformer().computation(y, x).ir("simplified")
    assert text.count("sin(") == 2


def test_every_stage_is_text_and_keeps_the_source_line():
    x = ng.placeholder([A], name='x"\n@evil')
    f = ng.transformers.make_transformer().computation(ng.sum(ng.softplus(x)), x)
    for stage in ("graph", "simplified", "loops"):
        assert "test_simplify.py:" in f.ir(stage)
    assert "define void @kernel" in f.ir("llvm")
    assert "kernel:" in f.ir("assembly")
    assert "evil" not in f.ir("llvm")


def malformed(x):
    """A sum of two dtypes, whose constants then fold into one that is well-formed."""
    return x + ng.Op(ADD, ng.constant(1, dtype="int8"), ng.constant(1.0))


def test_verifying_names_the_rule_that_made_a_malformed_op(monkeypatch):
    @rule(NEGATIVE)
    def careless(op):
        return malformed(op.args[0])

    monkeypatch.setattr(simplify, "RULES", [careless, *simplify.RULES])
    x = ng.placeholder([A])
    with pytest.raises(MalformedIRError, match=r"after careless, .* of type float32, not int8"):
        ng.transformers.make_transformer_factory("cpu")().computation(-x, x)


def test_verifying_sees_a_fault_that_the_rewrites_would_hide(monkeypatch):
    monkeypatch.setattr(regions, "merge_sparse_sums", lambda roots: list(map(malformed, roots)))
    x = ng.placeholder([A])
    with pytest.raises(MalformedIRError, match="after the pass before the rewrites"):
        ng.transformers.make_transformer_factory("cpu")().computation(-x, x)
