import pytest

from .random_graphs import check


def test_a_few_seeds(tmp_path):
    assert sum(check(seed, tmp_path) > 0 for seed in range(15)) >= 10


@pytest.mark.parametrize("seed", [763, 799, 995, 1283, 1360, 1531, 1695, 3526])
def test_graphs_that_onnx_runtime_once_got_wrong(seed, tmp_path):
    assert check(seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(100, 400, 50))
def test_more_seeds(first, tmp_path):
    assert sum(check(seed, tmp_path) > 0 for seed in range(first, first + 50)) >= 35


@pytest.mark.slow
@pytest.mark.parametrize("family", ["windows", "loops", "counted", "empty", "narrow"])
def test_more_of_a_family(family, tmp_path):
    assert sum(check(seed, tmp_path, family) > 0 for seed in range(20)) >= 8
