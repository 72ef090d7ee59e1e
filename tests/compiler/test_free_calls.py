"""What a new length costs, what its errors say, and the executable that serves them all."""

import numpy as np
import pytest
from fuzz.guards import no_known_kernels

import ngraph_ir as ng

from .guarded import cpu


def attention():
    """With constants to pack, an index check and a loop."""
    rng, tokens = np.random.default_rng(0), ng.placeholder({"N": None, "T": None}, np.int32)
    table, weights = (
        ng.constant(rng.standard_normal(list(axes.values())), axes)
        for axes in ({"V": 50, "F": 40}, {"F": 40, "G": 70})
    )
    x = ng.dot(ng.take(table, "V", tokens), weights) / 30
    keys = ng.rename(x, {"T": "S"})
    mixed = ng.dot(ng.softmax(ng.dot(x, keys, "G"), "S"), keys, "S")
    last, _ = ng.scan(lambda h, x: (ng.tanh(h + x), None), ng.sum(x, "T"), mixed, "T")
    return last, tokens


def tokens_of(shape):
    return np.random.default_rng(shape).integers(50, size=shape, dtype=np.int32)


def test_kernels_and_memory_stop_growing_over_a_thousand_shapes(monkeypatch, tmp_path):
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path))
    shapes = [(n, t) for n in range(1, 21) for t in range(1, 51)]
    np.random.default_rng(0).shuffle(shapes)
    with no_known_kernels():
        run, largest = (cpu(threads=1).computation(*attention()) for _ in range(2))
        for shape in [(n, t) for n in (1, 2, 20) for t in (1, 2, 50)]:
            run(tokens_of(shape))
        compiled = run.stats.kernels_compiled
        for shape in shapes:
            run(tokens_of(shape))
        largest(tokens_of((20, 50)))
    assert (run.stats.compiles, run.stats.kernels_compiled) == (1, compiled)
    assert 0 < compiled <= 4 * run.stats.kernels
    used, needed = (each.transformer._resources.workspace.idle[0].nbytes for each in (run, largest))
    assert used <= 1.25 * needed


def test_a_workspace_that_moves_serves_the_lengths_from_before():
    transformer = cpu(threads=2)
    first, second = (transformer.computation(*attention()) for _ in range(2))
    expected = first(tokens_of((2, 5)))
    for length in (20, 100, 400):
        second(tokens_of((3, length)))
        np.testing.assert_array_equal(first(tokens_of((2, 5))), expected)


def outer_product(vectors):
    total = vectors[0]
    for vector in vectors[1:]:
        total = total * vector
    return total


HUGE = {
    "a result": lambda y: y,
    "an intermediate value": lambda y: ng.max(ng.cumsum(y, "A"), out_axes=()),
}


@pytest.mark.parametrize("kind", HUGE)
@pytest.mark.parametrize("length", [2**12, 2**15, 2**16, 2**17 + 1])
def test_lengths_whose_product_is_too_large_give_a_memory_error(kind, length):
    """Four lengths of 2**16 multiply to 0 in 64 bits."""
    xs = [ng.placeholder({name: None}) for name in "ABCD"]
    for small_goes_first in True, False:
        run = cpu().computation(HUGE[kind](outer_product(xs)), *xs)
        if small_goes_first:
            run(*[np.ones(2)] * 4)
        with pytest.raises(MemoryError, match=r"cannot allocate [\d,.]+ GiB for the (mul|rec)"):
            run(*[np.ones(length, np.float32)] * 4)
        assert run(*[np.ones(3)] * 4).max() in (1, 3)


INDEXED = {
    "take": lambda x, at: ng.take(x, "T", at),
    "take of a slice": lambda x, at: ng.take(x[1:], "T", at),
    "scatter_add": lambda x, at: ng.scatter_add(at, x.axes["T"], at),
    "one_hot": lambda x, at: ng.one_hot(at, x.axes["T"]),
    "in a loop": lambda x, at: ng.scan(lambda h, i: (h + ng.take(x, "T", i), None), 0.0, at, "N")[
        0
    ],
}


def both(results, *parameters):
    factories = map(ng.transformers.make_transformer_factory, ("cpu", "numpy"))
    return [factory().computation(results, *parameters) for factory in factories]


def error_of(run, *arguments):
    with pytest.raises((ValueError, IndexError)) as caught:
        run(*arguments)
    return type(caught.value), str(caught.value)


@pytest.mark.parametrize("kind", INDEXED)
def test_an_index_error_names_the_length_of_the_call(kind):
    x, at = ng.placeholder({"T": None}), ng.placeholder({"N": None}, np.int32)
    run, reference = both(INDEXED[kind](x, at), x, at)
    run(np.ones(50), [7])
    for length, count in (7, 1), (3, 70), (1, 9):
        arguments = np.ones(length), [0] * (count - 1) + [7]
        error = error_of(run, *arguments)
        assert error == error_of(reference, *arguments)
        assert f"T={length - (kind == 'take of a slice')}" in error[1]
    assert error_of(run, np.ones(0), [7]) == error_of(reference, np.ones(0), [7])
    assert run.stats.compiles == 1


# What is built of two sequences, and lengths that it takes and that it does not.
MISFITS = {
    "lengths that meet": (lambda x, y: x[1:] + y, (5, 4), (5, 5)),
    "an index": (lambda x, y: x[3], (5, 1), (3, 1)),
    "a maximum of nothing": (lambda x, y: ng.max(x[2:], "T"), (5, 1), (2, 1)),
    "a window": (lambda x, y: ng.pool(x, {"T": 4}, strides=2), (9, 1), (3, 1)),
    "a split": (lambda x, y: ng.split_axis(x, "T", {"P": None, "Q": 3}), (6, 1), (7, 1)),
    "top_k": (lambda x, y: ng.top_k(x, "T", 3), (6, 1), (2, 1)),
    "a scan": (lambda x, y: ng.scan(lambda h, a: (h, sum(a)), 0, [x, y], "T")[1], (3, 3), (3, 4)),
    "a reflection": (lambda x, y: ng.pad(x, [2], mode="reflect"), (3, 1), (0, 1)),
}


@pytest.mark.parametrize("kind", MISFITS)
def test_a_shape_error_reads_as_it_does_with_numpy(kind):
    build, good, bad = MISFITS[kind]
    x, y = (ng.placeholder({"T": None}, name=name) for name in "xy")
    run, reference = both(build(x, y), x, y)
    for _ in range(2):
        assert error_of(run, *map(np.ones, bad)) == error_of(reference, *map(np.ones, bad))
        np.testing.assert_equal(run(*map(np.ones, good)), reference(*map(np.ones, good)))
    assert run.stats.compiles == 1


def test_a_recompile_names_the_line_the_guard_and_the_length():
    x = ng.placeholder({"T": None})
    run = cpu().computation(ng.pool(x, {"T": 3}, "sum", padding="same"), x)
    for length in 5, 0, 70, 0:
        run(np.ones(length))
    (reason,) = run.stats.recompiled_because
    assert reason.startswith("test_free_calls.py:")
    assert reason.endswith(" needs T >= 1, but T=0")
    assert run.stats.compiles == 2
