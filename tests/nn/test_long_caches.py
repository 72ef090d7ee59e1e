"""A cache of several blocks, of which only the filled are read, against attention without one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ngraph_ir as ng
from ngraph_ir import nn

from .support import draw
from .test_attention import attend, attention

STEPS = 150
X = draw(2, STEPS, 6)
# Pieces that end at the edge of a block, begin there, straddle one, and fill the last.
PIECES = [(0, 63), (63, 64), (64, 65), (65, 130), (130, STEPS), (0, 2)]


def whole(transformer, layer):
    return attend(transformer, layer, X, X, np.tri(STEPS))


def cached():
    layer, cache = attention(causal=True), nn.KeyValueCache(STEPS)
    return layer, lambda x, position: layer(x, cache=cache, position=position)


@pytest.mark.parametrize("way", ["graph", "saved", "jit"])
def test_pieces_need_one_compile(transformer, way, tmp_path):
    layer, step = cached()
    x, position = ng.placeholder({"N": 2, "REC": None, "F": 6}), ng.placeholder((), int)
    if way == "jit":
        function = ng.jit(step, free="REC", transformer=transformer)

        def run(values, at):
            return function(ng.tensor(values, ["N", "REC", "F"]), ng.tensor(at, ())).numpy()
    else:
        function = run = transformer.computation(step(x, position), x, position)
    if way == "saved":
        ng.save(tmp_path / "step", run)
        run = ng.load(tmp_path / "step", transformer)
    for start, stop in PIECES:
        computed = run(X[:, start:stop], start)
        assert_allclose(computed, whole(transformer, layer)[:, start:stop], atol=1e-5)
    if transformer.transformer_name == "cpu" and way != "saved":
        assert function.stats.compiles == 1
    with pytest.raises(ng.OutOfRangeError, match=f"index {STEPS} is out of range"):
        run(X[:, :2], STEPS - 1)


@pytest.mark.slow
def test_samples_in_different_blocks_and_their_gradients(transformer):
    layer, step = cached()
    x, position = ng.placeholder({"N": 2, "REC": None, "F": 6}), ng.placeholder({"N": 2}, int)
    y = step(x, position)
    run = transformer.computation([y, ng.deriv(y, x, y)], x, position)
    plain = layer(x)
    slope = transformer.computation(ng.deriv(plain, x, plain), x)(X[:, :70])
    assert_allclose(run(X[:, :70], [0, 0])[1], slope, 1e-4, 1e-4)
    expected = whole(transformer, layer)
    for a, b in (3, 70), (0, 71), (1, 2):
        computed, _ = run([X[0, a : a + 2], X[1, b : b + 2]], [a, b])
        assert_allclose(computed, [expected[0, a : a + 2], expected[1, b : b + 2]], atol=1e-5)


@pytest.mark.slow
def test_a_loop_goes_on_from_a_prompt_and_stays_in_native_code(transformer):
    layer, step = cached()
    x = ng.placeholder({"N": 2, "REC": 70, "F": 6})
    prompt = step(x[:, :60], 0)
    rest = ng.sequential(
        [prompt, ng.scan(lambda at, one: (at + 1, step(one, at)), 60, x[:, 60:], "REC")[1]]
    )
    run = transformer.computation(ng.concat_along_axis([prompt, rest], "REC"), x)
    assert_allclose(run(X[:, :70]), whole(transformer, layer)[:, :70], atol=1e-5)
    assert "-- part 3" not in run.ir()


@pytest.mark.slow
@pytest.mark.parametrize("axis", ["N", "REC", "key"])
def test_on_two_devices(axis):
    layer, step = cached()
    with ng.metadata(device_id=("0", "1"), parallel=axis):
        x, position = ng.placeholder({"N": 2, "REC": None, "F": 6}), ng.placeholder((), int)
        y = step(x, position)
    transformer = ng.transformers.make_transformer_factory("hetr", device="numpy")()
    run = transformer.computation(y, x, position)
    for start, stop in PIECES[:4]:
        computed = run(X[:, start:stop], start)
        assert_allclose(computed, whole(transformer, layer)[:, start:stop], atol=1e-5)
