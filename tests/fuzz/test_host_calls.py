"""Random graphs with transforms and callbacks, among loops, branches and writes."""

import pytest

from .test_fuzz import checked


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 80), marks=pytest.mark.slow)])
def test_random_graphs(seeds):
    texts = [checked(seed, "host")[0].ir("graph") for seed in seeds]
    assert sum("fft(" in text or "callback(" in text for text in texts) >= len(seeds) / 2
