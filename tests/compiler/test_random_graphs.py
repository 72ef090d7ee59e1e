import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.transformers.cpu.targets import usable_targets

from .random_graphs import RandomGraph

QUICK = 60
SEEDS = [*range(QUICK), *(pytest.param(n, marks=pytest.mark.slow) for n in range(QUICK, 400))]


def outcome(graph, name, **options):
    """The results of two calls, and the state that they leave."""
    transformer = ng.transformers.make_transformer_factory(name, **options)()
    f = transformer.computation(graph.results, *graph.feeds)
    values = [*f(*graph.feeds.values()), *f(*graph.feeds.values())]
    return [x for x in values if x is not None] + [transformer.get(w) for w in graph.variables]


@pytest.mark.parametrize("seed", SEEDS)
def test_cpu_agrees_with_numpy(seed):
    graph = RandomGraph(seed)
    sets = list(usable_targets())
    options = {
        "threads": 1 + seed % 3,
        "instruction_set": (sets[:1] * 2 + sets)[seed // 2 % (len(sets) + 2)],
    }
    # Ties share a gradient in fractions, which exact graphs do round.
    tolerance = {"f4": 1e-4, "f8": 1e-8}.get(graph.dtype.str[1:], 0)
    pairs = zip(outcome(graph, "cpu", **options), outcome(graph, "numpy"), strict=True)
    for actual, expected in pairs:
        scale = max(1, np.abs(expected).max())
        np.testing.assert_allclose(actual, expected, 0, tolerance * scale, strict=True)
