"""`debug_nans` blames the op that made a NaN or an infinity, and nothing else."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn


def blame(function, *values, **options):
    with ng.debug_nans(**options), pytest.raises(FloatingPointError) as caught:
        function(*values)
    return str(caught.value)


@pytest.fixture
def numpy_transformer():
    return ng.transformers.make_transformer_factory("numpy")()


def test_the_report_names_the_first_op_its_line_and_its_operand(transformer):
    x = ng.placeholder({"N": None, "F": 2}, name="x")
    logged = ng.log(x)
    run = transformer.computation(ng.sum(ng.sqrt(logged) * 2, out_axes=()), x)
    made, line = x._line, logged._line
    assert blame(run, [[1, 2], [-3, 4]]) == (
        "log made NaN\n"
        f"  {line}  logged = ng.log(x)\n"
        "  result: f32[N=2, F=2], in 1 of 4 elements, first at [N=1, F=0]\n"
        f"  operand: -3 in 'x' f32[N=2, F=2], made at {made}"
    )
    assert np.isnan(run([[1, 2], [-3, 4]]))
    with ng.debug_nans():
        assert run([[1, 1], [1, 1]]) == 0


def test_the_backward_pass_blames_the_forward_line_and_leaves_state_alone(transformer):
    w = ng.variable({"F": 2}, initial_value=[4, 0])
    root = ng.sqrt(w)
    train = transformer.computation(ng.assign(w, w - ng.deriv(ng.sum(root), w)))
    report = blame(train)
    assert "made inf in the derivative of sqrt\n" in report
    assert "root = ng.sqrt(w)" in report
    assert transformer.get(w).tolist() == [4, 0]


def test_a_clean_call_updates_state_and_draws_once(transformer_factory):
    w = ng.variable({"F": 2})
    step = ng.sequential([ng.assign(w, w + ng.uniform(w.axes)), w])
    name = transformer_factory.name
    plain, watched = (
        ng.transformers.make_transformer_factory(name, seed=1)().computation(step) for _ in "ab"
    )
    with ng.debug_nans():
        results = [watched().tolist() for _ in range(2)]
    assert results == [plain().tolist() for _ in range(2)]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_says_at_which_position(numpy_transformer, reverse):
    xs = ng.placeholder({"T": 4})
    last, _ = ng.scan(lambda h, x: (h + ng.sqrt(x), None), 0.0, xs, "T", reverse)
    forward = blame(numpy_transformer.computation(last, xs), [1, -1, 1, 1])
    backward = blame(numpy_transformer.computation(ng.deriv(last, xs), xs), [1, 0, 1, 1])
    assert forward.startswith("sqrt made NaN")
    assert "in the derivative of sqrt" in backward
    for report in forward, backward:
        assert report.endswith(f"inside the scan at {last._line}, at position 1")


def test_a_gradient_that_overflows_as_it_is_summed_over_trips(numpy_transformer):
    xs, w = ng.placeholder({"T": 2}), ng.variable(())
    last, _ = ng.scan(lambda h, x: (h + w * x, None), 0.0, xs, "T")
    report = blame(numpy_transformer.computation(ng.deriv(last, w), xs), 3e38)
    assert "made inf in the derivative of scan" in report


def test_nested_regions_are_listed_and_an_untaken_branch_is_not_run(numpy_transformer):
    x = ng.placeholder(())

    def halve(state):
        count, value = state
        return count + 1, ng.cond(count > 1, lambda: ng.log(value), lambda: value - 1)

    _, result = ng.while_loop(lambda state: state[0] < 3, halve, (0, x))
    run = numpy_transformer.computation(result, x)
    *_, inner, outer = blame(run, 0).splitlines()
    assert "inside the cond" in inner
    assert outer.endswith(f"while_loop at {result._line}, in trip 2")
    with ng.debug_nans():
        assert run(3) == 0


def test_what_where_discards_is_no_fault(numpy_transformer):
    x = ng.placeholder({"F": 2})
    root = ng.sqrt(x)
    kept = ng.sum(ng.where(x > 0, root, 0)) + ng.sum(ng.where(ng.isnan(root), 0, root))
    with ng.debug_nans():
        assert numpy_transformer.computation(kept, x)([4, -1]) == 4
        assert numpy_transformer.computation(ng.deriv(kept, x), x)([4, -1]).tolist() == [0.5, 0]


def test_a_nan_that_a_comparison_would_hide_is_reported(numpy_transformer):
    x = ng.placeholder({"F": 2})
    assert blame(numpy_transformer.computation(ng.log(x) > 0, x), [1, -1]).startswith("log made")


def test_a_mask_of_infinities_is_meant_but_a_fully_masked_row_is_not(numpy_transformer):
    x, mask = ng.placeholder({"F": 2}), ng.placeholder({"F": 2})
    run = numpy_transformer.computation(ng.softmax(x * x + mask), x, mask)
    with ng.debug_nans():
        assert run([1, 2], [0, -np.inf]).tolist() == [1, 0]
    report = blame(run, [1, 2], -np.inf)
    assert report.startswith("softmax made NaN")
    assert "operand: -inf to -inf" in report


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_infinities_can_be_let_pass(numpy_transformer, dtype):
    x = ng.placeholder((), dtype)
    large = ng.exp(x)
    run = numpy_transformer.computation(large - large, x)
    assert blame(run, 1000).startswith("exp made inf")
    assert blame(run, 1000, infinities=False).startswith("subtract made NaN")


def test_a_nan_that_is_fed_is_blamed_on_its_placeholder(numpy_transformer):
    x = ng.placeholder({"F": 2}, name="pixels")
    report = blame(numpy_transformer.computation(x + 1, x), [0, np.nan])
    assert report.startswith("argument 'pixels' holds NaN")


def test_a_layer_is_named_by_its_path(numpy_transformer):
    x = ng.placeholder({"F": 2})
    model = nn.Sequential([nn.Linear(init=1e30, nout=2, name=name) for name in ("one", "two")])
    assert "\n  in Sequential/two\n" in blame(numpy_transformer.computation(model(x), x), 1)


def test_ops_on_tensors_and_jitted_functions_are_watched_at_their_own_lines(transformer_factory):
    x = ng.tensor([1.0, -1.0], ["F"])
    ng.log(x)  # An earlier line compiles the same op.
    assert "blame(lambda: ng.log(x))" in blame(lambda: ng.log(x))
    gradient = ng.jit(ng.grad(lambda x: ng.sum(ng.sqrt(x + 1))))
    gradient(x)
    assert "in the derivative of sqrt" in blame(gradient, x)


def test_the_librarys_own_guarded_infinities_are_not_reported(numpy_transformer):
    x = ng.placeholder({"F": 3})
    masked = ng.where(x > 0, x, -np.inf)
    terms = [x**2.0, ng.logsumexp(masked), ng.softmax(masked) * x, ng.prod(x), ng.max(masked)]
    cost = sum(ng.sum(term, out_axes=()) for term in terms)
    with ng.debug_nans():
        assert np.isfinite(numpy_transformer.computation(ng.deriv(cost, x), x)([0, -1, 2])).all()


def test_a_graph_on_several_devices_is_watched_as_one():
    with ng.metadata(device_id=("0", "1"), parallel="F"):
        w = ng.variable({"F": 2}, initial_value=[1, -1])
        logged = ng.log(w)
    assert "first at [F=1]" in blame(ng.transformers.make_transformer().computation(logged))


def test_an_imported_model_names_its_node(numpy_transformer):
    from onnx import parser

    text = """<ir_version: 9, opset_import: ["": 18]>
    net (float[2] x) => (float[2] y) { y = Sqrt(x) }"""
    source = parser.parse_model(text)
    source.graph.node[0].name = "root"
    model = ng.importers.load_model(source, transformer=numpy_transformer)
    assert "\n  node 'root' (Sqrt)\n" in blame(lambda: model(x=[1, -1]))
