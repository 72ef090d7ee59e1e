"""How many rows of a long cache a loop of decoding steps reads."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn


@pytest.mark.parametrize("position", ["scanned", "carried", "computed"])
def test_a_scan_reads_the_rows_that_its_trips_reach(position):
    attention, cache = nn.MultiHeadAttention(heads=2, causal=True), nn.KeyValueCache(1000)
    x, start = ng.placeholder({"REC": None, "F": 8}), ng.placeholder((), np.int32)
    at_once = attention(x)

    def step(carried, item):
        at = item[1] + start if position == "scanned" else carried
        y = attention(item[0], cache=cache, position=at)
        return carried + (ng.sum(y * y) >= 0 if position == "computed" else 1), y

    _, stepwise = ng.scan(step, start, (x, ng.arange(x.axes[0])), "REC")
    transformer = ng.transformers.make_transformer()
    decode = transformer.computation(stepwise, x, start)
    values = np.random.default_rng(0).normal(size=(150, 8))
    parts = [decode(values[a:b], a) for a, b in [(0, 10), (10, 70), (70, 150)]]
    expected = transformer.computation(at_once, x)(values)
    np.testing.assert_allclose(np.concatenate(parts), expected, atol=1e-5)
    assert decode.stats.compiles == 1
    scores = [line for line in decode.ir("simplified").splitlines() if " = exp(" in line]
    assert ["=1000" in line for line in scores] == [position == "computed"]
