"""Singular, indefinite and non-finite matrices, and files that lie about their shapes."""

import numpy as np
import pytest
from saving.editing import edit, refusal

import ngraph_ir as ng
from ngraph_ir.op_graph.linalg.lu import Inverse, Solve

from .support import FUNCTIONS, PAIR, SQUARE, definite, tensor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["numpy", "cpu"])
def transformer(request):
    """Those that have LAPACK."""
    with ng.transformers.make_transformer_factory(request.param)() as made:
        yield made


def compiled(transformer, name, **batch):
    a = ng.placeholder({**batch, "i": 3, "j": 3}, np.float64)
    return transformer.computation(FUNCTIONS[name](a, ng.constant(1.0, {"i": 3})), a)


@pytest.mark.parametrize("name", ["cholesky", "solve", "solve_triangular", "inv", "logdet"])
def test_the_first_singular_matrix_is_named_by_its_axes(transformer, name, rng):
    run, good = compiled(transformer, name, N=None, head=3), definite(rng, 4, 3, 3)
    bad = good.copy()
    bad[2, 1] = bad[3, 0] = np.diag([1, 0, 1])
    bad[0, 0] = np.nan
    with pytest.raises(ng.linalg.LinAlgError, match="the matrix at N=2, head=1 is ") as caught:
        run(bad)
    assert isinstance(caught.value, np.linalg.LinAlgError) and "support.py" in str(caught.value)
    assert np.isfinite(run(good)[0]).all()


def test_an_indefinite_matrix_raises_eagerly_and_under_vmap():
    a = tensor([np.eye(2), [[1, 2], [2, 1]]], "trial i j")
    for f in ng.linalg.cholesky, ng.vmap(ng.linalg.cholesky, "trial"):
        with pytest.raises(ng.linalg.LinAlgError, match=r"trial=1 is not positive .* 2 by 2"):
            f(a, PAIR)
    with pytest.raises(ng.linalg.LinAlgError, match=r"^the matrix has a negative determinant"):
        ng.linalg.logdet(a[1], PAIR)
    np.testing.assert_allclose(ng.linalg.logdet(a, PAIR, absolute=True), [0, np.log(3)])


def test_the_sign_of_a_determinant_counts_the_swaps(rng):
    a = rng.normal(size=(200, 5, 5))
    sign, expected = np.linalg.slogdet(a)
    a[:, 0] *= sign[:, None]
    np.testing.assert_allclose(ng.linalg.logdet(tensor(a, "N i j"), PAIR), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_seldom_hides_two_equal_rows_or_columns(rng, dtype):
    def raises(a):
        try:
            ng.linalg.inv(tensor(a, "i j", dtype), PAIR)
        except ng.linalg.LinAlgError:
            return True
        return False

    matrices = rng.normal(size=(50, 6, 6))
    matrices[:, 4] = matrices[:, 1]
    assert sum(map(raises, [*matrices, *matrices.mT])) >= 90
    assert raises(np.arange(1, 10).reshape(3, 3))
    scales = np.array([1e-15, 1, 1e15])
    assert not any(map(raises, [definite(rng, 3) * scales, definite(rng, 3) * scales[:, None]]))


def test_a_branch_that_is_not_taken_does_not_raise(transformer):
    a, is_taken = ng.constant(np.zeros((2, 2)), {"i": 2, "j": 2}), ng.placeholder((), bool)
    y = ng.cond(is_taken, lambda: ng.linalg.logdet(a, PAIR), lambda: ng.constant(7.0))
    run = transformer.computation(y, is_taken)
    assert run(False) == 7
    with pytest.raises(ng.linalg.LinAlgError):
        run(True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_the_others(transformer, name, rng):
    run, a = compiled(transformer, name, N=4), definite(rng, 4, 3)
    before = run(a)
    a[1, 2, 0], a[2, 2, 2] = np.nan, np.inf
    for x, expected in zip(run(a), before, strict=True):
        assert np.isnan(x[1:3]).all()
        np.testing.assert_array_equal(x[::3], expected[::3])


@pytest.mark.parametrize("name", ["solve", "solve_triangular", "lstsq"])
def test_a_right_hand_side_that_is_not_finite_spares_the_others(name, capfd):
    b = tensor([[1, np.nan], [1, 4], [np.inf, 1]], "side i")
    x = FUNCTIONS[name](tensor([[1, 0], [2, 1]], "i j"), b)[0].numpy()
    assert np.isfinite(x).all(1).tolist() == [False, True, False]
    np.testing.assert_allclose(x[1], [1, 2])
    assert capfd.readouterr() == ("", "")


def test_what_a_triangular_solve_does_not_read_may_be_anything():
    a, b = tensor([[np.inf, np.nan], [2, 0]], "i j"), tensor([1, 5], "i")
    assert ng.linalg.solve_triangular(a, b, PAIR, unit_diagonal=True).numpy().tolist() == [1, 3]


@pytest.mark.parametrize("pivot", [0, -5, 4, 1e30, np.nan])
def test_pivots_beyond_the_matrix_never_reach_lapack(transformer, pivot):
    a, factors = ng.constant(np.eye(3), {"i": 3, "j": 3}), ng.placeholder({"i": 4, "j": 3})
    none, b = ng.make_axes(), ng.constant(1.0, {"i": 3})
    ops = [ng.Op(Solve(none, False), a, factors, b), ng.Op(Inverse(none), a, factors)]
    for x in transformer.computation(ops, factors)([*np.eye(3), [1, pivot, 3]]):
        assert np.isnan(x).all()


@pytest.mark.parametrize("name", [*SQUARE, "lstsq"])
@pytest.mark.parametrize("impostor", ["oblong", "vector", "integers"])
def test_a_file_with_other_arguments_is_refused(tmp_path, name, impostor):
    others = {
        "oblong": ng.placeholder({"i": 3, "j": 2}),
        "vector": ng.placeholder({"i": 5}),
        "integers": ng.placeholder({"i": 3, "j": 3}, np.int32),
    }
    a, b, other = ng.placeholder({"i": 3, "j": 3}), ng.placeholder({"i": 3}), others[impostor]
    results = [other, *FUNCTIONS[name](a, b)]
    ng.save(path := tmp_path / "graph", ng.computation(results, other, a, b))

    def change(graph):
        (entry,) = (each for each in graph["ops"] if each["op"] == name)
        assert graph["ops"][0]["with"]["kind"] == "placeholder"
        entry["args"][-1] = 0

    ng.load(path)
    edit(path, change)
    refusal(ng.load, path)
