import threading

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.cpu.recipes import Recipe

LENGTHS = range(3, 35)


def unlike_kernels(factor):
    xs = [ng.placeholder({"A": length}) for length in LENGTHS]
    transformer = ng.transformers.make_transformer_factory("cpu", threads=4)()
    return transformer.computation([x * factor for x in xs], *xs)


def test_several_threads_compile_and_none_is_left(monkeypatch):
    generate, threads, before = Recipe.generate, set(), threading.active_count()
    together = threading.Barrier(4, timeout=30)

    def generate_together(recipe, lengths):
        if threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            together.wait()
        return generate(recipe, lengths)

    monkeypatch.setattr(Recipe, "generate", generate_together)
    results = unlike_kernels(1.25)(*map(np.ones, LENGTHS))
    assert [result.tolist() for result in results] == [[1.25] * length for length in LENGTHS]
    assert (len(threads), threading.active_count()) == (4, before)


@pytest.mark.parametrize("length", [4, 20, 34])
def test_an_error_reaches_the_caller_from_any_thread(monkeypatch, length):
    generate = Recipe.generate

    def failing(recipe, lengths):
        if recipe.kernel.outer == (length,):
            raise MemoryError("no room for this kernel")
        return generate(recipe, lengths)

    monkeypatch.setattr(Recipe, "generate", failing)
    with pytest.raises(MemoryError, match="no room for this kernel"):
        unlike_kernels(length + 0.375)
