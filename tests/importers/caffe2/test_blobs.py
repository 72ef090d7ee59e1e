"""Which blobs are inputs, weights and state, and what is refused."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.importers import ModelError, UnsupportedError, load_model
from ngraph_ir.importers.caffe2 import C2Importer, c2_op

from .support import BIAS, WEIGHTS, Case, affine, given, net, op

X = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(autouse=True)
def reference_back_end():
    ng.transformers.set_transformer_factory(ng.transformers.make_transformer_factory("numpy"))
    yield
    ng.transformers.set_transformer_factory(None)


def handles(names, *arguments, **options):
    importer = C2Importer()
    importer.parse_net_def(*arguments, **options)
    return importer.get_op_handle(names.split())


@pytest.mark.parametrize(
    "stub",
    [op("ConstantFill", "", "x", shape=[1]), given("x", [[0]]), given("x", np.zeros((8, 3)))],
    ids=["translator", "mobile exporter", "whole batch"],
)
def test_a_stub_in_the_init_net_is_an_input(stub):
    predict, init = affine()
    init.op.append(stub)
    model = load_model(predict, init=init)
    assert (list(model.inputs), list(model.variables)) == (["x"], ["w", "b"])
    assert model.inputs["x"].axes.lengths == (None, 3)
    np.testing.assert_array_equal(model(x=X)["y"], X @ WEIGHTS.T + BIAS)


def test_a_bias_of_one_zero_is_no_stub():
    init = net(given("w", WEIGHTS[:1]), op("ConstantFill", "", "b", shape=[1]))
    assert list(load_model(affine()[0], init=init).variables) == ["w", "b"]


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("net_resnet", [("float32", (None, 3, None, None))]),
        ("conv_nhwc_group", [("float32", (None, None, None, 4))]),
        ("deconv_group", [("float32", (None, 4, None, None))]),
        ("net_style_transfer", [("uint8", (None, None, None, 4))]),
        ("grad_mlp_loss", [("float32", (None, 8)), ("int32", (None,))]),
        ("sparse_lengths_sum", [("int64", (None,)), ("int32", (None,))]),
    ],
)
def test_inputs_get_their_shapes_from_their_readers(name, types):
    case = Case(name)
    model = load_model(case.folder)
    assert [(x.dtype.name, x.axes.lengths) for x in model.inputs.values()] == types
    assert all(x.axes[0].is_batch for x in model.inputs.values())
    run = model.transformer.computation(list(model.outputs.values()), *model.inputs.values())
    case.check(run(*case.inputs.values()), case.outputs)


def test_a_guessed_shape_binds_no_call():
    predict, init = affine()
    y = load_model(predict, init=init)(x=X.reshape(4, 1, 3, 1))["y"]
    np.testing.assert_array_equal(y, X @ WEIGHTS.T + BIAS)


def test_an_input_that_is_overwritten_can_still_be_fed():
    predict = net(op("Negative", "x", "x"), op("Relu", "x", "y"))
    x, y = handles("x y", predict, inputs={"x": (None,)})
    assert ng.evaluate(y, {x: [-1, 2]}).tolist() == [1, 0]


def test_a_fill_or_an_inner_blob_can_be_made_an_input():
    predict = net(given("x", [5, 5]), op("Negative", "x", "x"), op("Scale", "x", "y", scale=2.0))
    x, y = handles("x y", predict, inputs={"x": (1,)})
    assert ng.evaluate(y, {x: [3]}) == -6
    predict = net(op("Exp", "a", "b"), op("Negative", "b", "c"))
    b, c = handles("b c", predict, inputs={"b": (1,)})
    assert ng.evaluate(c, {b: [3]}) == -3


def test_only_weights_are_trained():
    model = load_model(Case("bn").folder)
    assert list(model.variables) == ["w0", "w1"]
    assert model.tensor("w2").is_persistent and not model.tensor("w2").is_trainable
    assert load_model(Case("batch_gather").folder).tensor("w0").is_constant


def test_training_changes_what_plain_calls_give():
    predict, init = affine()
    model = load_model(predict, init=init)
    before = model(x=X)["y"]
    loss = ng.sum(ng.square(model.outputs["y"])) / 2
    model.transformer.computation(nn.GradientDescentMomentum(0.01)(loss), model.inputs["x"])(X)
    weights, bias = WEIGHTS - 0.01 * before.T @ X / 4, BIAS - 0.01 * before.mean(0)
    np.testing.assert_allclose(model(x=X)["y"], X @ weights.T + bias, rtol=1e-5)


def test_each_training_run_moves_the_running_statistics():
    predict = net(op("SpatialBN", "x s b m v", "y m v mean std", momentum=0.5), outputs="y")
    model = load_model(predict, init=net(*(given(blob, np.ones(3)) for blob in "sbmv")))
    model(x=X), model(x=X)
    for blob, batch in ("m", X.mean(0)), ("v", X.var(0, ddof=1)):
        np.testing.assert_allclose(model.transformer.get(model.state[blob]), 0.25 + 0.75 * batch)


def test_a_blob_of_the_init_net_keeps_what_is_written_to_it():
    predict = net(op("Add", "total x", "total"), inputs="x total", outputs="total")
    model = load_model(predict, init=net(given("total", [1, 2])))
    assert [model(x=[1.0, 1.0])["total"].tolist() for _ in range(2)] == [[2, 3], [3, 4]]
    assert not model.variables


def test_an_init_net_may_compute_its_weights():
    init = net(op("GaussianFill", "", "w", shape=[2, 3]), op("ReduceBackSum", "w", "b"))
    model = load_model(affine()[0], init=init)
    w, b = map(model.transformer.get, model.variables.values())
    assert w.std() > 0
    np.testing.assert_allclose(b, w.sum(1), rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "arguments", "mean", "deviation"),
    [
        ("GaussianFill", {"mean": 3.0, "std": 2.0}, 3, 2),
        ("UniformFill", {"min": 2.0, "max": 5.0}, 3.5, 0.75**0.5),
        ("UniformIntFill", {"min": -1, "max": 1}, 0, (2 / 3) ** 0.5),
        ("XavierFill", {}, 0, 200**-0.5),
        ("MSRAFill", {}, 0, (2 / 100) ** 0.5),
    ],
)
def test_random_fills_have_their_distributions(kind, arguments, mean, deviation):
    np.random.seed(0)
    values = ng.evaluate(handles("w", net(op(kind, "", "w", shape=[50, 100, 2], **arguments)))[0])
    assert abs(values.mean() - mean) < 0.04 * deviation
    assert values.std() == pytest.approx(deviation, rel=0.03)


def test_dropout_in_training_masks_and_rescales():
    np.random.seed(0)
    model = load_model(net(op("Dropout", "x", "y mask", ratio=0.75), outputs="y mask"))
    y, mask = model(x=np.ones(4000)).values()
    np.testing.assert_array_equal(y, 4 * mask)
    assert mask.mean() == pytest.approx(0.25, abs=0.03)


def test_the_stylizers_noise_repeats_along_the_pixels():
    kind = "PackedInt8BGRANHWCToNCHWCStylizerPreprocess"
    model = load_model(net(op(kind, "x mean", "y")), init=net(given("mean", [0, 0, 0])))
    noise = model(x=np.zeros((1, 20, 20, 4), np.uint8))["y"].transpose(0, 2, 3, 1).ravel()
    np.testing.assert_array_equal(noise[:491], noise[491:982])
    assert noise.std() == pytest.approx(10, rel=0.1)


def test_a_workspace_supplies_the_weights():
    class Workspace:
        HasBlob = {"w"}.__contains__
        FetchBlob = {"w": 2 * WEIGHTS}.get

    for workspace in Workspace, {"w": 2 * WEIGHTS}:
        x, y = handles("x y", *affine(), workspace)
        np.testing.assert_array_equal(ng.evaluate(y, {x: X}), 2 * X @ WEIGHTS.T + BIAS)


def test_verbose_prints_the_operators(capsys):
    handles("y", *affine(), verbose=True)
    assert capsys.readouterr().out.endswith("b = GivenTensorFill()\ny = FC(x, w, b)\n")


def test_all_that_is_unsupported_is_reported_at_once():
    predict = net(
        *(op("RoIAlign", "x", "a"), op("RoIAlign", "a", "b")),
        op("MaxPool", "b", "c", kernel=2, pad_t=1),
        op("Add", "c q", "y"),
    )
    with pytest.raises(UnsupportedError, match=r"RoIAlign \(2 nodes\): 'a', 'b'") as raised:
        C2Importer().parse_net_def(predict, net(op("Int8GivenTensorFill", "", "q")))
    assert raised.value.ops == {
        "RoIAlign": ["a", "b"],
        "MaxPool with the attribute 'pad_t'": ["c"],
        "Int8GivenTensorFill": ["q"],
    }


def test_a_user_registers_an_operator(monkeypatch):
    monkeypatch.setattr(c2_op, "entries", dict(c2_op.entries))

    @c2_op("Shift")
    def shift(x, *, by=0.0):
        return x + by

    assert load_model(net(op("Shift", "x", "y", by=2.0)))(x=[1.0])["y"] == 3


@pytest.mark.parametrize(
    ("predict", "init", "cause"),
    [
        (*affine()[::-1], "swapped"),
        (affine()[1], None, "is an init net"),
        (affine()[0], None, "'b' is missing(.|\n)*no init net"),
        (affine()[0], net(given("b", BIAS)), "'w' is missing(.|\n)*does not fill it"),
        (net(op("Add", "x z", "y"), inputs="x"), None, "'z' is missing"),
        (net(op("Relu", "x", "y"), outputs="z"), None, "'z' is missing"),
        (net(op("Relu", "a", "b"), op("Relu", "b", "a")), None, "cycle"),
        (net(op("Add", "x y", "y"), inputs="x"), None, "cycle"),
        (
            affine()[0],
            net(op("GivenTensorFill", "", "w", shape=[2, 3], values=[1.0] * 5), given("b", BIAS)),
            r"'w'.*5 values do not fit its shape \(2, 3\)",
        ),
        (affine()[0], net(op("ConstantFill", "", "w", shape=[2**20, 2**20])), "the limit is"),
        (affine()[0], net(op("XavierFill", "", "w", shape=[2, -3])), "negative length"),
        (
            affine()[0],
            net(*(op("ConstantFill", "", blob, shape=[2**29]) for blob in "wb")),
            "declares without data",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_net_is_refused_by_cause(predict, init, cause):
    with pytest.raises(ModelError, match=cause):
        load_model(predict, init=init)


@pytest.mark.parametrize(
    ("operator", "shapes", "cause"),
    [
        (op("FC", "a b c", "y"), [(2, 4), (5, 3), (5,)], "take 3 features"),
        (op("Conv", "a b", "y", kernel=2), [(1, 1, 5, 5), (1, 1, 3, 3)], "kernel"),
        (op("MaxPool", "a", "y", kernel=2, dilation=2), [(1, 1, 5, 5)], "dilation"),
        (op("MaxPool", "a", "y", kernel=2, pad=1, legacy_pad=2), [(1, 1, 5, 5)], "both pads"),
        (op("MaxPool", "a", "y", kernel=2, order="CHWN"), [(1, 1, 5, 5)], "order"),
        (op("Add", "a b", "y", broadcast=1), [(2, 1), (3,)], "cannot line"),
        (op("Add", "a b", "y", axis=0), [(3, 3), (3,)], "not broadcast=1"),
        (op("Sum", "a b", "y"), [(2, 3), (3,)], "differ"),
        (op("Split", "a", "y z"), [(2, 3)], "cannot"),
        (op("Cast", "a", "y", to=4), [(2,)], "STRING"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_operator_that_does_not_fit_is_named(operator, shapes, cause):
    with pytest.raises(ModelError, match=f"node 'y'.*{cause}"):
        C2Importer().parse_net_def(net(operator), inputs=dict(zip("abc", shapes, strict=False)))


def test_look_ups_are_checked(transformer):
    predict = net(op("SparseLengthsSum", "table ids lengths", "y"))
    model = load_model(predict, init=net(given("table", X)), transformer=transformer)
    assert not model(ids=np.zeros(0, int), lengths=[0, 0])["y"].any()
    for ids, lengths in (
        ([0, 4], [1, 1]),
        ([0, -1], [1, 1]),
        *(([0, 1], [1, n]) for n in (0, 2, -1)),
    ):
        with pytest.raises(ng.OutOfRangeError):
            model(ids=ids, lengths=lengths)
