"""One translation serves all lengths, whichever call comes first, and so does `.outputs`."""

import itertools
import tracemalloc

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ngraph_ir as ng
from ngraph_ir.importers import ModelError, load_model
from ngraph_ir.transformers import make_transformer_factory

from .onnx_models import attention, normal, parse

INTS = {"zero": [0], "one": [1], "two": [2], "four": [4], "last": [-1], "end": [2**63 - 1]}


def graph(inputs, body, **weights):
    text = f"g ({inputs}) => (float y) {{ {body} }}"
    return parse(text, **{n: v for n, v in INTS.items() if n in body}, **weights)


def loaded(model, backend="numpy", **options):
    return load_model(model, transformer=make_transformer_factory(backend)(), **options)


def feeds(model, **lengths):
    """A dimension's name is an expression of `lengths`."""

    def array(kind, seed):
        dims = kind.shape.dim
        values = normal(*(d.dim_value or eval(d.dim_param, lengths) for d in dims), seed=seed)
        return values if kind.elem_type == 1 else (abs(values) * 3).astype(np.int64) % 9

    return {x.name: array(x.type.tensor_type, seed) for seed, x in enumerate(model.graph.input)}


def check(model, run, arrays):
    (expected,) = ReferenceEvaluator(model).run(["y"], arrays)
    np.testing.assert_allclose(run(arrays)["y"], expected, rtol=1e-4, atol=1e-4, strict=True)


def translations(net):
    return len(net._opened()._calls._translated)


DECODER = graph(
    "float[n, s, 8] x, float[n, 2, p, 4] cache, float[n, both] mask",
    """rows = Shape <end = 2> (x) by_head = Concat <axis = 0> (rows, two, last)
    split = Reshape (x, by_head) q = Transpose <perm = [0, 2, 1, 3]> (split)
    joined = Concat <axis = 2> (cache, q)
    before = Shape <start = 2, end = 3> (cache) total = Shape <start = 2, end = 3> (joined)
    batch = Shape <end = 1> (x) repeats = Concat <axis = 0> (batch, two, total, four)
    v = Expand (joined, repeats) k = Transpose <perm = [0, 1, 3, 2]> (v)
    places = Slice (positions, before, total, zero) placed = Add (q, places)
    scores = MatMul (placed, k) spread = Unsqueeze (mask, middle) masked = Add (scores, spread)
    weights = Softmax (masked) y = MatMul (weights, v)""",
    positions=normal(12, 4),
    middle=[1, 2],
)
# Older versions of ONNX cannot parse such a name.
DECODER.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "s + p"
# The bodies of models of x[n, s], which is also given the other way round as t.
SHAPES = "width = Shape <start = 1> (x) height = Shape <end = 1> (x) "
BODIES = {
    "last column": "end_ = Slice (x, last, end, one) y = Div (x, end_)",
    "last column by its position": SHAPES
    + "at = Sub (width, one) end_ = Slice (x, at, width, one) y = Mul (x, end_)",
    "padded to a multiple": SHAPES
    + """over = Mod (width, four) lack = Sub (four, over) more = Mod (lack, four)
    pads = Concat <axis = 0> (zero, zero, zero, more) padded = Pad (x, pads)
    to = Concat <axis = 0> (height, last, four) y = Reshape (padded, to)""",
    "padded or cut": SHAPES
    + """more = Sub (height, width) pads = Concat <axis = 0> (zero, zero, zero, more)
    y = Pad (x, pads)""",
    "padded with its edge": SHAPES
    + 'pads = Concat <axis = 0> (zero, height, zero, width) y = Pad <mode = "edge"> (x, pads)',
    "halved in floats": SHAPES
    + """real = Cast <to = 1> (width) divisor = Constant <value_float = 2.0> ()
    half = Div (real, divisor) up = Ceil (half) count = Cast <to = 7> (up)
    y = Slice (x, zero, count, one)""",
    "scaled in floats": SHAPES
    + """real = Cast <to = 1> (width) factor = Constant <value_float = 0.7> ()
    part = Mul (real, factor) count = Cast <to = 7> (part) y = Slice (x, count, end, one)""",
    "a range as the positions of ones": SHAPES
    + """filled = ConstantOfShape <value = int64[1] {1}> (width) places = NonZero (filled)
    real = Cast <to = 1> (places) y = Add (x, real)""",
    "reversed from the end": "first = Neg (end) y = Slice (x, last, first, one, last)",
    "a product with itself": "t = Transpose (x) y = MatMul (x, t)",
}


def check_every_order(model, calls, backend):
    for first in range(len(calls)):
        net = loaded(model, backend)
        for lengths in calls[first:] + calls[:first]:
            check(model, net, feeds(model, **lengths))
        assert translations(net) == 1
    return net


@pytest.mark.parametrize("body", BODIES)
def test_shape_arithmetic_is_translated_once_and_can_be_saved(body, tmp_path):
    model = graph("float[n, s] x", BODIES[body])
    calls = [{"n": n, "s": s} for n, s in [(1, 1), (4, 4), (2, 7), (5, 2)]]
    if body == "padded or cut":
        # The reference cannot cut.
        net, x = loaded(model), normal(5, 5)
        for s in 5, 2, 9:
            wide = np.resize(x, (5, s))
            expected = np.pad(wide, [(0, 0), (0, 5)])[:, :5]
            np.testing.assert_array_equal(net(x=wide)["y"], expected, strict=True)
        assert translations(net) == 1
        calls = [call for call in calls if call["n"] >= call["s"]]
    net = check_every_order(model, calls, "numpy")
    ng.save(tmp_path / "model.safetensors", net.outputs, net.transformer)
    saved = ng.load(tmp_path / "model.safetensors", make_transformer_factory("numpy")())
    for lengths in calls:
        check(model, lambda arrays: saved(**arrays), feeds(model, **lengths))


DECODING = [(1, 1, 0), (2, 4, 0), (1, 1, 4), (2, 2, 2), (4, 4, 4)]


on_attention = pytest.mark.parametrize(
    ("model", "calls"),
    [
        (DECODER, [{"n": n, "s": s, "p": p} for n, s, p in DECODING]),
        (attention(), [{"batch": n, "sequence": s} for n, s in [(1, 1), (2, 2), (8, 9), (1, 8)]]),
    ],
    ids=["decoder", "encoder"],
)


@on_attention
def test_attention_is_translated_once(model, calls):
    check_every_order(model, calls, "numpy")


@on_attention
def test_attention_is_compiled_once(model, calls):
    net = loaded(model, "cpu")
    run = net.transformer.computation(net.outputs, *net.inputs.values())
    for lengths in calls:
        arrays = feeds(model, **lengths)
        check(model, net, arrays)
        check(model, lambda arrays: run(*arrays.values()), arrays)
    assert net.computation(arrays).stats.recompiled_because == run.stats.recompiled_because == ()


@pytest.mark.parametrize("other", ["n", "m"])
@pytest.mark.parametrize("body", ["y = Add (x, z)", "to = Shape (z) y = Expand (x, to)"])
def test_a_free_length_of_1_broadcasts(body, other):
    model = graph(f"float[n, 2] x, float[{other}, 2] z", body)
    for order in itertools.permutations([(1, 1), (3, 3), (1, 3), (3, 1)]):
        net = loaded(model)
        for n, m in order:
            check(model, net, {"x": normal(n, 2), "z": normal(m, 2, seed=1)})
        assert translations(net) == 3
    with pytest.raises(ModelError, match=r"cannot broadcast .*\(2, 2\) .* \(3, 2\)"):
        net(x=normal(2, 2), z=normal(3, 2))


def test_outputs_refuse_to_broadcast_a_free_length():
    net = loaded(graph("float[n] x, float[m] z", "to = Shape (z) y = Expand (x, to)"))
    run = net.transformer.computation(net.outputs["y"], *net.inputs.values())
    with pytest.raises(ng.GraphError, match="N=1 and N=3 differ in length"):
        run(normal(1), normal(3))


def test_one_name_may_stand_for_two_lengths():
    model = graph("float[n, n] x", "t = Transpose (x) y = MatMul (x, t)")
    net = loaded(model)
    for shape in (2, 3), (3, 3), (4, 1), (1, 1):
        check(model, net, {"x": normal(*shape)})
    assert translations(net) == 2


def test_stats_count_and_explain_each_translation():
    branches = """then_branch = t () => (float a) { a = Neg (x) },
        else_branch = e () => (float b) { b = Concat <axis = 0> (x, x) }"""
    model = graph("float[n] x", f"n = Shape (x) long = Less (four, n) y = If <{branches}> (long)")
    net = loaded(model, "cpu")
    for n in 7, 5, 2, 4, 9:
        check(model, net, feeds(model, n=n))
    for n in 3, 8:
        stats = net.computation(feeds(model, n=n)).stats
        (reason,) = stats.recompiled_because
        assert stats.compiles == 2
        assert reason.endswith("needs n >= 5, but n=2")


def test_numbers_in_inputs_fix_lengths_and_other_shapes_still_run():
    model = graph("float[n, s] x", "y = Softmax (x)")
    net = loaded(model, inputs={"x": (None, 6)})
    for s, fixed in (3, None), (6, 6), (4, None), (6, 6):
        check(model, net, arrays := feeds(model, n=2, s=s))
        assert net.computation(arrays)._parameters[0].shape == (None, fixed)


@pytest.mark.parametrize(
    ("body", "good", "bad", "cause"),
    [
        ("to = Concat <axis = 0> (last, four) y = Reshape (x, to)", 8, 6, r"\(6,\) to \(-1, 4\)"),
        ("n = Shape (x) w = Slice (table, zero, n) y = Add (x, w)", 2, 5, r"\(5,\) and \(3,\)"),
        ("y = Squeeze (x, zero)", 1, 2, r"dimension 0 of the shape \(2,\)"),
    ],
)
def test_a_bad_shape_is_refused_with_its_numbers(body, good, bad, cause):
    model = graph("float[n] x", body, table=normal(3))
    net = loaded(model)
    for _ in range(2):
        with pytest.raises(ModelError, match=f"node 'y'.*{cause}"):
            net(feeds(model, n=bad))
        check(model, net, feeds(model, n=good))


def test_a_free_length_of_0_in_a_reshape_copies_the_old_one():
    body = "n = Shape (z) to = Concat <axis = 0> (n, last) y = Reshape (x, to)"
    model = graph("float[3, 4] x, float[m] z", body)
    for order in itertools.permutations([0, 2, 3]):
        net = loaded(model)
        for m in order:
            assert net(feeds(model, m=m))["y"].shape == (m or 3, 12 // (m or 3))


def test_shape_arithmetic_needs_no_kernels():
    body = """shape = Shape (x) width = Gather (shape, last) real = Cast <to = 1> (width)
        root = Sqrt (real) y = Div (x, root)"""
    model = graph("float[n, 9] x", body)
    net = loaded(model, "cpu")
    check(model, net, arrays := feeds(model, n=3))
    assert net.computation(arrays).stats.kernels == 1
    assert "sqrt" not in net.computation(arrays).ir("loops")


def test_all_lengths_share_one_packed_copy_of_a_weight_that_is_scaled():
    body = "doubled = Add (w, w) y = MatMul (x, doubled)"
    model = graph("float[1, n, 512] x", body, w=normal(512, 512) / 30)
    net = loaded(model, "cpu")
    net(feeds(model, n=10))
    tracemalloc.start()
    try:
        for n in [*range(1, 12), 20, 30, 40] * 2:
            net(feeds(model, n=n))
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        held = sum(each.size for each in tracemalloc.take_snapshot().filter_traces([arrays]).traces)
    finally:
        tracemalloc.stop()
    assert held < 512 * 512 * 4
    assert net.computation(feeds(model, n=10)).stats.compiles == 1
