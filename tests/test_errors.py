"""The text of errors: the cause, the user's line, the operands and a way out."""

import linecache
import textwrap

import numpy as np
import pytest

import ngraph_ir as ng

PREAMBLE = """\
x = ng.placeholder({"N": 32, "features": 10}, name="x")
w = ng.variable({"features": 12, "classes": 4})
"""


@pytest.fixture
def failure(tmp_path):
    """Runs code as `train.py`, from line 3, and gives the error's class and text."""

    def run(code, **names):
        path = tmp_path / "train.py"
        path.write_text(PREAMBLE + textwrap.dedent(code).strip("\n") + "\n")
        linecache.checkcache(str(path))
        with pytest.raises((ValueError, MemoryError)) as caught:
            exec(compile(path.read_text(), path, "exec"), {"ng": ng, "np": np, **names})
        return f"{caught.type.__name__}: {caught.value}".splitlines()

    return run


def test_an_unknown_axis(failure):
    assert failure('loss = ng.sum(x * x, "feature")') == [
        "AxisError: cannot sum over [feature]: the operand has no such axis",
        '  train.py:3  loss = ng.sum(x * x, "feature")',
        "  operand: f32[N=32, features=10], made at train.py:3",
        "  hint: did you mean 'features'?",
    ]


def test_one_name_with_two_lengths(failure):
    assert failure("y = ng.dot(x, w)") == [
        "IncompatibleAxesError: cannot take the dot product: "
        "axis 'features' has length 10 on one side and 12 on the other",
        "  train.py:3  y = ng.dot(x, w)",
        "  operand: 'x' f32[N=32, features=10], made at train.py:1",
        "  operand: f32[features=12, classes=4], made at train.py:2",
        "  hint: if they are different axes, give one a new name with ng.rename",
    ]


@pytest.mark.parametrize(
    "mistake",
    [
        "x + w",
        "ng.add(x, w, dtype='float64')",
        "x < w",
        "ng.maximum(w, x)",
        "ng.where(x, w, 0)",
        "ng.clip(x, w, 1)",
        "ng.dot(x, w, 'N')",
        "ng.cross_entropy_multi(x, w)",
        "ng.cross_entropy_binary(x, w)",
        "ng.concat_along_axis([x, w], 'features')",
        "ng.stack([x, w], 'S')",
        "ng.take(x, 'N', w)",
        "ng.assign(w, x)",
        "ng.deriv(x, x, w)",
        "ng.jvp(x, x, w)",
        "ng.substitute(x, {x: w})",
    ],
)
def test_a_mistake_between_two_operands_shows_the_line_both_origins_and_a_hint(failure, mistake):
    _problem, line, *operands, hint = failure(mistake)
    assert line == f"  train.py:3  {mistake}"
    assert sorted(operand[-10:] for operand in operands) == ["train.py:1", "train.py:2"]
    assert hint.startswith("  hint: ")


@pytest.mark.parametrize(
    "mistake",
    [
        "ng.mean(x, out_axes='Features')",
        "ng.argmax(x, ng.make_axis(10, 'featurs'))",
        "ng.softmax(x, 'feature')",
        "ng.slice_along_axis(x, 'feature', 0)",
        "ng.axes_with_order(x, ['feature', 'N'])",
        "ng.rename(x, {'feature': 'F'})",
        "ng.flip(x, 'feature')",
        "ng.take(x, 'feature', 0)",
        "ng.cumsum(x, 'feature')",
        "ng.sort(x, 'feature')",
        "ng.split_axis(x, 'feature', {'P': 2, 'Q': 5})",
        "x.axes['feature']",
    ],
)
def test_a_misspelt_name_gets_a_suggestion(failure, mistake):
    assert failure(mistake)[-1] == "  hint: did you mean 'features'?"


@pytest.mark.parametrize(
    ("mistake", "hint"),
    [
        ("ng.sum(x, 'time')", "choose from 'N', 'features'"),
        ("ng.sum(x, 1)", "pass an Axis or one of the names ['N', 'features']"),
        ("x + x[:1]", "a length of 1 does not stretch; drop that axis with ng.slice_along_axis"),
        ("ng.deriv(x, x)", "reduce it to a scalar, as in ng.sum(y, out_axes=()), or pass error="),
    ],
)
def test_the_hint_fits_the_mistake(failure, mistake, hint):
    assert failure(mistake)[-1] == f"  hint: {hint}"


def test_the_line_is_the_innermost_one_of_the_users(failure):
    code = """
        def layer(inputs):
            return ng.tanh(inputs + w)
        layer(x)
    """
    assert failure(code)[1] == "  train.py:4  return ng.tanh(inputs + w)"


def test_a_fed_array_of_the_wrong_shape(failure, transformer):
    code = "transformer.computation(x, x)(np.zeros({}))"
    assert failure(code.format((32, 11)), transformer=transformer) == [
        "IncompatibleAxesError: cannot feed an array of shape (32, 11) to the placeholder "
        "'x' f32[N=32, features=10], made at train.py:1",
        "  hint: axis 'features' has length 10, but the array has 11 there",
    ]
    assert failure(code.format((10, 32)), transformer=transformer)[-1].endswith(
        "the array looks transposed: order its dimensions as ['N', 'features']"
    )
    assert failure(code.format(320), transformer=transformer)[-1] == (
        "  hint: the array has 1 dimensions, for 2 axes"
    )


def test_a_transposed_array_is_noticed_beside_an_unset_length(transformer):
    x = ng.placeholder({"N": None, "F": 10})
    with pytest.raises(ValueError, match="looks transposed"):
        transformer.computation(x, x)(np.zeros((10, 32)))


def test_an_index_out_of_range_blames_the_line_that_uses_it(failure, transformer):
    code = """
        index = ng.placeholder({"I": 3}, np.int32)
        picked = ng.take(w, "classes", index)
        transformer.computation(picked, index)([0, 4, 1])
    """
    assert failure(code, transformer=transformer) == [
        "OutOfRangeError: index 4 is out of range for axis classes=4",
        '  train.py:4  picked = ng.take(w, "classes", index)',
    ]


@pytest.mark.parametrize(
    "use",
    [
        lambda w, index: ng.take(w, "K", index),
        lambda w, index: ng.put(w, "K", index, 1),
        lambda w, index: ng.scatter_add(1.0, "K", index, into=w),
        lambda w, index: ng.deriv(ng.take(w, "K", index), w),
    ],
    ids=["take", "put", "scatter_add", "gradient"],
)
@pytest.mark.parametrize(
    ("dtype", "bad"),
    [
        (np.int64, [4, -5, 2**32, 2**63 - 1, -(2**63)]),
        (np.uint64, [2**63, 2**64 - 1]),
        (np.float32, [0.5, 1e30, np.nan, -np.inf]),
    ],
)
def test_a_bad_index_raises_and_leaves_the_state_as_it_was(transformer, use, dtype, bad):
    w, calls, index = ng.variable({"K": 4}), ng.variable(()), ng.placeholder((), dtype)
    writes = [ng.assign(calls, calls + 1), ng.assign(w, w + 1 + use(w, index))]
    step = transformer.computation(ng.sequential(writes), index)
    for value in bad:
        with pytest.raises(ng.OutOfRangeError) as caught:
            step(value)
        assert isinstance(caught.value, IndexError)
    assert (transformer.get(calls), transformer.get(w).tolist()) == (0, [0, 0, 0, 0])
    step(3)
    assert transformer.get(calls) == 1


# The smaller is still more than a 64-bit machine can address, so no allocation can succeed.
@pytest.mark.parametrize("length", [2**29, 2**40])
@pytest.mark.parametrize(
    "build",
    [
        "big = ng.variable(axes, name='big')",
        "big = ng.variable(axes, initial_value=1, name='big')",
        "big = ng.constant(1, axes, name='big')",
        "big = ng.exp(ng.broadcast(w[0, 0], axes), name='big')",
    ],
)
def test_a_tensor_too_large_to_allocate_is_named(failure, transformer, build, length):
    code = f"{build}\ntransformer.computation(big)()"
    (message,) = failure(code, transformer=transformer, axes={"P": length, "Q": length})
    assert message.startswith("MemoryError: cannot allocate ")
    assert f"f32[P={length}, Q={length}], made at train.py:3" in message
    assert transformer.computation(ng.constant(1))() == 1


def test_an_intermediate_too_large_to_allocate_is_named(failure, transformer):
    code = """
        big = ng.cumsum(ng.broadcast(w[0, 0], {"P": 2**29, "Q": 2**29}), "P")
        transformer.computation(ng.sum(big * big[::-1]))()
    """
    (message,) = failure(code, transformer=transformer)
    assert message.startswith("MemoryError: cannot allocate ")
    assert "f32[P=536870912, Q=536870912], made at train.py:3" in message


def test_an_error_has_no_internal_one_before_it_once_tensors_are_in_use():
    ng.tensor([1.0], "A")
    with pytest.raises(ng.AxisError) as caught:
        ng.merge_axes(ng.placeholder({"A": 2}), [ng.make_axis(3, "B")], "C")
    assert caught.value.__context__ is None
