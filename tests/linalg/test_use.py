"""What the op table cannot say of `ng.linalg`: how factors join, what is shared, and threads."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import ngraph_ir as ng
from ngraph_ir.op_graph.linalg import lapack

from .support import ANY_SHAPE, FUNCTIONS, PAIR, cost, definite, tensor

slow = pytest.mark.slow


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_factors_join_by_their_names(rng, shape):
    a = tensor(rng.normal(size=shape), "i j")
    u, s, v = ng.linalg.svd(a, PAIR)
    assert_close(ng.dot(u * s, v), a)
    assert_close(ng.dot(*ng.linalg.qr(a, PAIR, new_axis="term")), a)


def test_a_pair_in_the_other_order_is_the_transpose(rng):
    a, b = rng.normal(size=(4, 4)), rng.normal(size=4)
    given = tensor(a, "i j"), tensor(b, "j"), ("j", "i")
    assert_close(ng.linalg.solve(*given), np.linalg.solve(a.T, b))
    assert_close(ng.linalg.solve_triangular(*given, lower=False), np.linalg.solve(np.tril(a).T, b))


@pytest.mark.parametrize("sides_first", [True, False])
@pytest.mark.parametrize("lower", [True, False])
def test_triangles_of_right_hand_sides(rng, lower, sides_first):
    cut = np.tril if lower else np.triu
    a = cut(definite(rng, 2, 150))
    b = cut(rng.normal(size=(2, 150, 201)), -3 if lower else 3)
    b[1, 75, 100] = 1
    for matrix, names in (a, "N i j"), (a.mT, "N j i"):
        sides = tensor(b.mT, "N side i") if sides_first else tensor(b, "N i side")
        x = ng.linalg.solve_triangular(tensor(matrix, names), sides, PAIR, lower=lower).numpy()
        assert_close(x.mT if sides_first else x, np.linalg.solve(a, b))


def test_one_factorisation_serves_solutions_the_determinant_and_two_derivatives(monkeypatch, rng):
    a, b = ng.placeholder({"j": 4, "i": 4}), ng.placeholder({"side": 3, "i": 4})
    flipped = ng.linalg.solve(a, ng.rename(b, {"i": "j"}), ("j", "i"))
    y = cost([ng.linalg.solve(a, b, PAIR), flipped, ng.linalg.logdet(a, PAIR)])
    run = ng.transformers.make_transformer().computation(ng.deriv(cost([ng.deriv(y, a)]), a), a, b)
    names, statuses = [], lapack.Routines.statuses
    monkeypatch.setattr(
        lapack.Routines, "statuses", lambda *args: names.append(args[1]) or statuses(*args)
    )
    run(definite(rng, 4), rng.normal(size=(3, 4)))
    assert (names.count("getrf"), names.count("getri")) == (1, 1)


@slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_trace_and_one_program_serve_every_shape(rng, name):
    def gradient(a, b):
        return ng.grad(lambda a: cost(FUNCTIONS[name](a, b)))(a)

    jitted, reference = (
        ng.jit(gradient, free=PAIR),
        ng.transformers.make_transformer_factory("numpy")(),
    )
    shapes = [
        (4, 4),
        (1, 1),
        (0, 0),
        (9, 9),
        *[(5, 2), (2, 5), (0, 3), (3, 0)] * (name in ANY_SHAPE),
    ]
    for count, (m, n) in enumerate(shapes, 2):
        a, b = definite(rng, count, max(m, n))[:, :m, :n], rng.normal(size=m)
        x, y = ng.placeholder({"N": count, "i": m, "j": n}, float), ng.placeholder({"i": m}, float)
        expected = reference.computation(ng.deriv(cost(FUNCTIONS[name](x, y)), x), x, y)(a, b)
        assert_close(jitted(tensor(a, "N i j"), tensor(b, "i")), expected)
    assert (jitted.stats.traces, jitted.stats.compiles) == (1, 1)


@slow
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("mapped", ["a", "b", "ab"])
def test_vmap_and_grad_in_either_order_equal_a_loop(rng, name, mapped):
    def loss(a, b):
        return cost([*FUNCTIONS[name](a, b), b])

    stacks = tensor(definite(rng, 3, 4), "N i j"), tensor(rng.normal(size=(3, 4)), "N i")
    given = [x if letter in mapped else x[0] for letter, x in zip("ab", stacks, strict=True)]
    loop = [ng.grad(loss)(*(x[n] if "N" in x.axes else x for x in given)) for n in range(3)]
    assert_close(ng.vmap(ng.grad(loss), "N")(*given), loop)
    outside = ng.grad(lambda a, b: ng.sum(ng.vmap(loss, "N")(a, b), "N"))(*given)
    assert_close(outside, loop if "a" in mapped else np.sum(loop, 0))


def test_values_that_repeat_have_gradients():
    a = tensor(2 * np.eye(3), "i j")
    for values in lambda a: ng.linalg.eigh(a, PAIR)[0], lambda a: ng.linalg.svd(a, PAIR)[1]:
        gradient = ng.grad(lambda a, values=values: ng.sum(ng.square(values(a)), "k"))(a)
        assert_close(gradient, 4 * np.eye(3))


def test_a_rank_deficient_system_has_its_shortest_solution(rng):
    a, b = rng.normal(size=(6, 2)) @ rng.normal(size=(2, 4)), rng.normal(size=6)
    for rcond in None, 0.9:
        x = ng.linalg.lstsq(tensor(a, "i j"), tensor(b, "i"), PAIR, rcond=rcond)
        assert_close(x, np.linalg.lstsq(a, b, rcond)[0])
    assert not ng.linalg.lstsq(tensor(0 * a, "i j"), tensor(b, "i"), PAIR).numpy().any()


def test_calls_from_many_threads_keep_their_bits_and_leave_the_count_of_threads(rng):
    a = ng.placeholder({"i": 300, "j": 300})
    run = ng.transformers.make_transformer().computation(ng.linalg.cholesky(a, PAIR), a)
    expected = run(matrix := definite(rng, 300))
    with threadpoolctl.threadpool_limits(3, "blas"):
        with ThreadPoolExecutor(3) as pool:
            assert all(np.array_equal(x, expected) for x in pool.map(run, [matrix] * 12))
        libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        assert {library["num_threads"] for library in libraries} == {3}


PROGRAM = """
import hashlib, sys, numpy as np, ngraph_ir as ng
a = ng.tensor(np.random.default_rng(0).random((300, 300)) + 300 * np.eye(300), ["i", "j"])
pair, linalg = ("i", "j"), ng.linalg
assert "scipy" not in sys.modules
results = [linalg.cholesky(a, pair), linalg.inv(a, pair), *linalg.svd(a, pair), *linalg.qr(a, pair)]
print(hashlib.sha256(b"".join(x.numpy().tobytes() for x in results)).hexdigest())
"""


@slow
def test_bits_depend_on_neither_the_threads_nor_the_disk_cache(tmp_path):
    def digest(threads):
        counts = dict.fromkeys(["NGRAPH_NUM_THREADS", "OPENBLAS_NUM_THREADS"], threads)
        variables = os.environ | counts | {"NGRAPH_CACHE_MIB": "64"}
        return subprocess.check_output([sys.executable, "-c", PROGRAM], env=variables, cwd=tmp_path)

    assert digest("1") == digest("2")
