import json
from pathlib import Path

import pytest
from fuzz.program import Program

from .random_graphs import check, check_program

HARD_GRAPHS = Path(__file__).with_name("hard_graphs.json")


def test_a_few_seeds(tmp_path):
    assert sum(check(seed, tmp_path) > 0 for seed in range(15)) >= 10


@pytest.mark.parametrize("fields", json.loads(HARD_GRAPHS.read_text()))
def test_graphs_that_onnx_runtime_once_got_wrong(fields, tmp_path):
    assert check_program(Program(**fields), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(100, 400, 50))
def test_more_seeds(first, tmp_path):
    assert sum(check(seed, tmp_path) > 0 for seed in range(first, first + 50)) >= 35


@pytest.mark.slow
@pytest.mark.parametrize("family", ["windows", "loops", "counted", "empty", "narrow"])
def test_more_of_a_family(family, tmp_path):
    assert sum(check(seed, tmp_path, family) > 0 for seed in range(20)) >= 8
