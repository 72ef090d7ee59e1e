"""Profiles, errors and saved files speak of an imported model by its own nodes."""

import json
from pathlib import Path

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.importers import ModelError, load_model
from ngraph_ir.transformers.cpu import peaks

from .caffe2.support import net, op
from .onnx_models import normal, parse, resnet


@pytest.fixture(autouse=True)
def peaks_unmeasured(monkeypatch):
    """Measuring them takes a second."""
    for name in "peak_gflops", "peak_gigabytes_per_second":
        monkeypatch.setattr(peaks, name, lambda *machine: 100.0)


def profile_of(source, **arrays):
    return load_model(source).computation(arrays).profile(*arrays.values(), calls=1)


def products(profile):
    return [each for each in profile.kernels if each.description.startswith(("contract", "tiles"))]


def test_a_kernel_is_titled_by_its_costliest_node_and_lists_the_others(tmp_path):
    profile = profile_of(resnet(), image=normal(2, 3, 32, 32))
    first, *_, last = products(profile)
    assert first.title == first.lines[0] == "Conv a"
    assert set(first.lines) == {"Conv a", "BatchNormalization b", "Relu c"}
    assert last.lines == ("Gemm logits",)
    listed = {line for kernel in profile.kernels for line in kernel.lines}
    assert listed >= {"Conv d", "Add e", "Relu f", "GlobalAveragePool g"}
    assert "Flatten pooled" not in listed
    assert all(line in str(profile) for line in listed)

    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [kernel.title for kernel in profile.kernels]


def test_a_kernel_that_only_changes_layout_names_that_node():
    model = parse("g (float[2, 3] x) => (float[3, 2] y) { y = Transpose(x) }")
    assert [kernel.lines for kernel in profile_of(model, x=normal(2, 3)).kernels] == [
        ("Transpose y",)
    ]


def test_a_pool_outranks_the_function_that_feeds_it():
    pool = "MaxPool <kernel_shape = [2], strides = [2]>"
    text = f"g (float[1, 2, 8] x) => (y) {{ r = Relu(x)  y = {pool} (r) }}"
    (kernel,) = profile_of(parse(text), x=normal(1, 2, 8)).kernels
    assert kernel.lines == ("MaxPool y", "Relu r")


def test_fused_attention_names_both_its_products():
    model = parse(
        """g (float[2, 40, 8] q, float[2, 40, 8] k, float[2, 40, 16] v) => (float[2, 40, 16] y) {
            turned = Transpose <perm = [0, 2, 1]> (k)
            scores = MatMul(q, turned)
            weights = Softmax(scores)
            y = MatMul(weights, v)
        }"""
    )
    arrays = {"q": normal(2, 40, 8), "k": normal(2, 40, 8), "v": normal(2, 40, 16)}
    (kernel,) = products(profile_of(model, **arrays))
    assert kernel.lines == ("MatMul y", "MatMul scores", "Softmax weights")


def test_the_kernels_of_a_loop_name_the_nodes_of_its_body():
    model = parse(
        """g (float[4, 4] start, float[5, 4, 4] xs) => (float[4, 4] y) {
            first = Neg(start)
            y = Scan <num_scan_inputs = 1, body = step (float[4, 4] h, float[4, 4] x) => (
                float[4, 4] next) { mixed = MatMul(h, x)  next = Tanh(mixed) }> (first, xs)
        }"""
    )
    profile = profile_of(model, start=normal(4, 4), xs=normal(5, 4, 4))
    (kernel,) = products(profile)
    assert (kernel.lines, kernel.launches) == (("MatMul mixed", "Tanh next"), 5)
    assert profile.kernels[0].lines == ("Neg first",)


def test_backward_kernels_name_their_forward_nodes():
    text = "g (float[4, 6] x) => (float[4, 5] y) { p = MatMul(x, w)  y = Tanh(p) }"
    model = load_model(parse(text, w=normal(6, 5)))
    gradient = ng.deriv(ng.sum(y := model.outputs["y"], y.axes), model.variables["w"])
    profile = model.transformer.computation(gradient, model.inputs["x"]).profile(normal(4, 6))
    assert [kernel.title for kernel in products(profile)] == ["MatMul p", "MatMul p (gradient)"]


def test_a_product_of_integers_counts_its_operations():
    model = parse(
        "g (uint8[7, 64] x) => (int32[7, 32] y) { y = MatMulInteger(x, w) }",
        w=np.ones((64, 32), np.int8),
    )
    (kernel,) = products(profile_of(model, x=np.ones((7, 64), np.uint8)))
    assert (kernel.title, kernel.float_operations) == ("MatMulInteger y", 2 * 7 * 64 * 32)


def test_long_lists_leave_out_the_shared_path_and_odd_names_stay_on_their_line():
    steps = "  ".join(f"t{n + 1} = Sin(t{n})" for n in range(4))
    model = parse(f"g (float[3, 3] x) => (float[3, 3] t4) {{ t0 = MatMul(x, x)  {steps} }}")
    names = ["/a/b/dense", "/a/b/act/one", "/a/bb/two", "three", "/a/b/\n\x1b[2J"]
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    printed = str(profile_of(model, x=normal(3, 3))).splitlines()
    assert printed[2].endswith("MatMul /a/b/dense  contract 3x3 over 3")
    others = r"with Sin .../act/one, Sin .../bb/two, Sin three, Sin .../\n\x1b[2J"
    assert [line.strip() for line in printed[3:]] == [others]


def test_caffe2_and_tensorflow_nodes():
    caffe2 = net(op("Tanh", "x", "y"), inputs="x", outputs="y")
    assert [kernel.title for kernel in profile_of(caffe2, x=normal(3)).kernels] == ["Tanh y"]

    (graph,) = (Path(__file__).parent / "tensorflow/cases/tile").glob("graph.*")
    model = load_model(graph)
    origins = {each._line for each in ng.Op.ordered_ops(list(model.outputs.values())) if each.args}
    assert {line.node_type for line in origins} >= {"Tile"} and not any(x.path for x in origins)


LOOKUP = "g (int64[N] at) => (float[N] y) { found = Gather(table, at)  y = Relu(found) }"


@pytest.mark.parametrize("way", ["call", "ops", "saved"])
def test_an_error_of_a_run_names_the_node_and_no_line_of_python(way, tmp_path):
    run = model = load_model(parse(LOOKUP, table=normal(3)))
    if way == "ops":
        computation = model.transformer.computation(model.outputs["y"], model.inputs["at"])
        run = lambda at: computation(at)  # noqa: E731
    elif way == "saved":
        ng.save(tmp_path / "model.safetensors", model.outputs)
        run = ng.load(tmp_path / "model.safetensors")
    with pytest.raises(IndexError, match=r"index 7 .*\n  node 'found' \(Gather\)$"):
        run(at=np.int64([0, 7]))


@pytest.mark.parametrize(
    ("node", "x", "w", "cause"),
    [
        ("Conv(x, w)", (1, 4, 8, 8), (2, 3, 3, 3), "'POS_channel' has length 4 .* and 3"),
        ("Conv(x, w)", (1, 3, 8, 2), (2, 3, 3, 3), "does not fit POS_dimension3=2"),
        ("Concat<axis=0>(x, w)", (1, 2, 3, 4), (1, 2, 3, 5), "length 4 .* and 5"),
        ('Einsum<equation="abcd,d">(x, w)', (1, 2, 3, 4), (5,), "'d' has length 4 .* and 5"),
    ],
)
def test_lengths_that_do_not_fit_come_with_the_inputs_of_the_node(node, x, w, cause):
    text = f"g (float[A, B, C, D] x) => (y) {{ h = Relu(x) y = {node.replace('(x', '(h')} }}"
    with pytest.raises(ModelError, match=cause) as raised:
        load_model(parse(text, w=normal(*w)))(x=normal(*x))
    rows = [f"  input 'h': float32{list(x)}", f"  input 'w': float32{list(w)}"]
    assert str(raised.value).splitlines()[1:] == rows


def test_an_error_counts_the_inputs_that_it_does_not_list():
    parts = {f"w{place}": normal(1, 2 + (place == 11)) for place in range(12)}
    model = parse(
        f"g (float[1, 2] x) => (y) {{ y = Concat<axis=0>(x, {', '.join(parts)}) }}", **parts
    )
    with pytest.raises(ModelError, match=r"input 'w6': float32\[1, 2\]\n  and 5 more$"):
        load_model(model)(x=normal(1, 2))


@pytest.mark.parametrize("unnamed", [np.int64([0, 1]), np.int64([0]), [np.int64([0, 1])], 0])
def test_a_call_without_names_says_how_to_give_them(unnamed):
    model = load_model(parse(LOOKUP, table=normal(3)))
    for call in model, model.computation:
        with pytest.raises(TypeError, match="takes its inputs by name"):
            call(unnamed)


def test_an_error_of_translation_names_its_node_once_and_says_where_operands_are_from():
    model = parse("g (float[1, 1, H, W] x) => (y) { y = Conv(x, w) }", w=normal(1, 1, 5, 5))
    with pytest.raises(ModelError, match=r"^node 'y' \(Conv\): a window") as raised:
        load_model(model)(x=normal(1, 1, 3, 3))
    assert "\n  node 'y'" not in str(raised.value) and ".py" not in str(raised.value)

    model = load_model(parse(LOOKUP, table=normal(3)))
    with pytest.raises(ng.GraphError) as raised:
        ng.dot(model.inputs["at"], model.outputs["y"], reduction_axes="absent")
    assert "from the model's inputs" in str(raised.value)
    assert "from node 'y' (Relu)" in str(raised.value)
