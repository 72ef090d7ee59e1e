import pytest

from .placed_graphs import PlacedGraph
from .support import check


def seeds(quick, end):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, end))]


def compare(seed, device):
    graph = PlacedGraph(seed)
    # Ties share a gradient in fractions, which exact graphs do round.
    tolerance = {"f4": 1e-4, "f8": 1e-8}.get(graph.dtype.str[1:], 0)
    options = {"threads": 1 + seed % 5, "bucket_bytes": [1, 512, 2**22][seed % 3]}
    check(graph.results, graph.feeds, device, tolerance, **options)


@pytest.mark.parametrize("seed", seeds(60, 500))
def test_any_placement_gives_the_values_of_one_device(seed):
    compare(seed, "numpy")


@pytest.mark.parametrize("seed", seeds(4, 30))
def test_any_placement_gives_them_on_native_devices(seed):
    compare(seed, "cpu")
