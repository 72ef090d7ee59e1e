"""Code for aarch64 is generated on any processor. It is not run here."""

import re
from dataclasses import replace

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.cpu import building, jit, peaks, recipes, runtime
from ngraph_ir.transformers.cpu.targets import generic_targets
from ngraph_ir.transformers.loops.statements import Kind

NEON = generic_targets("aarch64-unknown-linux-gnu")["neon"]
ELF_AARCH64 = (183).to_bytes(2, "little")
# What a process has whatever was linked into it. The compiler's own helpers may be missing.
C_LIBRARY = re.compile(
    r"mem(cpy|set|move)|(fmod|sin|cos)f?|pthread_\w+|Py\w+|sched_yield|clock_gettime"
)


class PlannedError(Exception):
    """Carries a plan out of a transformer, before any code is made for this processor."""


@pytest.fixture
def recipes_of(monkeypatch):
    def stop(self, plan, *_):
        raise PlannedError(plan)

    def of(results, *parameters):
        monkeypatch.setattr(building.Build, "__init__", stop)
        transformer = ng.transformers.make_transformer_factory("cpu")()
        transformer._target = NEON
        with pytest.raises(PlannedError) as caught:
            transformer.computation(results, *parameters)
        launches = caught.value.args[0].launches()
        return {recipes.Recipe.of(x.kernel, NEON, recipes.packable(x))[0] for x in launches}

    return of


def checked_assembly(source, target=NEON):
    # LLVM would end the process on another architecture's intrinsic.
    assert "llvm.x86" not in source
    code = jit.object_code(source, target)
    assert code[:4] == b"\x7fELF" and code[18:20] == ELF_AARCH64
    text = jit.assembly(source, target)
    called = set(re.findall(r"^\s+bl?\s+(\w+)$", text, re.MULTILINE))
    outside = called - set(re.findall(r"^(\w+):", text, re.MULTILINE))
    assert not [name for name in outside if not C_LIBRARY.fullmatch(name)]
    return text


def test_the_runtime_and_the_probes_of_the_peaks():
    assert "yield" in checked_assembly(str(runtime.runtime_module(NEON)))
    assert "fmla" in checked_assembly(peaks._source(NEON, streams=False))
    checked_assembly(peaks._source(NEON, streams=True))


def test_kernels_of_every_kind_use_vectors(recipes_of):
    x = ng.placeholder({"i": 37, "j": 50})
    w = ng.constant([[n + k for k in range(19)] for n in range(50)], {"j": 50, "k": 19}, "f4")
    rows, sparse = ng.placeholder({"n": 9}, "i4"), ng.sparse_placeholder({"r": 5, "i": 37})
    results = [
        ng.softmax(ng.dot(x, w), "k"),
        ng.cumsum(x, "i"),
        ng.deriv(ng.sum(ng.square(ng.take(x, "i", rows)), out_axes=()), x),
        ng.argsort(x, "j"),
        ng.dot(sparse, x),
        ng.dot(ng.softmax(ng.dot(x, keys := ng.rename(x, {"i": "t"})), "t"), keys, "t"),
    ]
    texts = {}
    for recipe in recipes_of(results, x, rows, sparse):
        texts.setdefault(recipe.kernel.kind, []).append(
            checked_assembly(recipe.generate([20] * len(recipe.factors)).text)
        )
    assert texts.keys() == recipes._GENERATORS.keys()
    for kind in (Kind.CONTRACT, Kind.SPARSE, Kind.MAP, Kind.TILES):
        assert re.search(r"fmla\s+v\d+\.4s", "".join(texts[kind])), kind


@pytest.mark.parametrize("extensions", [{"dotprod"}, set()], ids=["dotprod", "plain"])
def test_narrow_products(recipes_of, extensions):
    target = replace(NEON, features="+dotprod" * bool(extensions), extensions=frozenset(extensions))
    x, values = ng.placeholder({"i": 9, "j": 70}, "i1"), np.arange(70 * 40).reshape(70, 40) % 99
    codes = ng.constant(values, {"j": 70, "k": 40}, "i1")
    weights = ng.quantize(ng.cast(codes, "f4"), 4, "j", 32)
    texts = [
        checked_assembly(recipe._replace(target=target).generate([]).text, target)
        for recipe in recipes_of([ng.dot(x, codes), ng.dot(ng.cast(x, "f4"), weights)], x)
    ]
    assert bool(re.search(r"sdot\s+v\d+\.4s", "".join(texts))) == bool(extensions)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f2", "bfloat16", "f4", "f8", "u1", "i8"])
def test_special_paths_in_each_dtype(recipes_of, dtype):
    x = ng.placeholder({"i": 67, "j": 645}, dtype)
    y = ng.placeholder({"j": 645, "i": 67}, dtype)
    image, filters = (
        ng.placeholder(axes, dtype)
        for axes in ({"H": 9, "W": 9, "C": 5}, {"H": 3, "W": 3, "C": 5, "K": 7})
    )
    real = ng.cast(x, "f4") if dtype[0] in "iu" else x
    results = [
        ng.cast(ng.tanh(real) + ng.exp(real) + ng.log(real) * ng.sin(real), dtype),
        x // (x % 7),
        ng.axes_with_order(y, x.axes),
        ng.top_k(x, "j", 3),
        ng.argmax(x, "j"),
        ng.dot(x, ng.rename(x, {"i": "k"})),
        ng.conv(image, filters, ["H", "W"], padding=1),
        ng.uniform(x.axes),
    ]
    for recipe in recipes_of(results, x, y, image, filters):
        checked_assembly(recipe.generate([20] * len(recipe.factors)).text)
