"""The benchmark harness's own logic, on workloads that need neither PyTorch nor JAX."""

import json
import statistics
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks run on Linux")

# Each call logs its engine, and the state of every other engine's process.
WORKLOAD = """
import os, sys
from pathlib import Path
import numpy as np
from harness.workload import Step

HERE = Path(__file__).parent
SIZES = {"equal": {"error": 0}, "unequal": {"error": 1}, "fatal": {"error": None}}

def make_data(rng, error):
    return rng.random(3), error

def logged(engine, value):
    assert not any(Path(entry, "pyproject.toml").exists() for entry in sys.path)
    (HERE / f"{engine}.pid").write_text(str(os.getpid()))
    def run():
        pids = [file.read_text() for file in HERE.glob("*.pid") if file.stem != engine]
        stats = [Path("/proc", pid, "stat") for pid in pids]
        states = [stat.read_text().split()[2] for stat in stats if stat.exists()]
        with (HERE / "calls").open("a") as log:
            print(engine, *states, file=log)
        return value
    return Step(run, lambda output: {"y": output})

def with_ngraph_ir(data):
    return os._exit(3) if data[1] is None else logged("ngraph_ir", data[0] + data[1])

def with_numpy(data):
    return logged("numpy", data[0])
"""


@pytest.fixture
def bench(tmp_path):
    def run(*names, engines=("ngraph_ir", "numpy")):
        (tmp_path / "toy.py").write_text(WORKLOAD)
        options = ["--rounds", "3", "--seconds", "0.002", "--threads", "1", "--json", "out.json"]
        command = [sys.executable, BENCHMARKS / "run.py", *names, *options, "--engines", *engines]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def record(folder):
    return json.loads((folder / "out.json").read_text())


def calls(folder):
    return [line.split() for line in (folder / "calls").read_text().splitlines()]


def test_equal_results_are_timed_in_turn_with_idle_engines_suspended(bench, tmp_path):
    done = bench("toy.py:equal")
    assert done.returncode == 0, done.stdout + done.stderr
    (contest,) = record(tmp_path)["workloads"]
    ours, peer = (contest["seconds"][engine]["samples"] for engine in ("ngraph_ir", "numpy"))
    assert len(ours) == len(peer) == 3
    assert contest["ratio"] == statistics.median(peer) / statistics.median(ours)
    assert f"{contest['ratio']:.2f} (numpy)" in done.stdout
    assert record(tmp_path)["setting"]["threads"] == 1

    assert {state for _, *states in calls(tmp_path) for state in states} == {"T"}
    # Checking and calibration change engine three times, and each of the rounds at least once.
    assert len(list(groupby(engine for engine, *_ in calls(tmp_path)))) >= 4 + 3
    assert not any(Path("/proc", file.read_text()).exists() for file in tmp_path.glob("*.pid"))


def test_unequal_results_are_not_timed(bench, tmp_path):
    done = bench("toy.py:unequal")
    assert done.returncode == 1
    assert "toy:unequal was not timed: ngraph_ir and numpy disagree on 'y'" in done.stdout
    assert record(tmp_path)["workloads"] == []
    assert [engine for engine, *_ in calls(tmp_path)] == ["ngraph_ir"] * 2 + ["numpy"] * 2


def test_a_crash_fails_the_run_but_keeps_the_other_cases(bench, tmp_path):
    done = bench("toy.py:fatal", "toy.py:equal")
    assert done.returncode == 1
    assert "toy:fatal was not timed: ngraph_ir died with status 3" in done.stdout
    assert [contest["name"] for contest in record(tmp_path)["workloads"]] == ["toy:equal"]


def test_one_engine_alone_is_marked_as_unchecked(bench, tmp_path):
    done = bench("tiny:standard", "--transformer", "numpy", engines=["ngraph_ir"])
    assert done.returncode == 0, done.stdout + done.stderr
    assert "unchecked" in done.stdout
    assert record(tmp_path)["workloads"][0]["ratio"] is None


@pytest.mark.parametrize(
    ("name", "message"), [("mpl", "no workload 'mpl'"), ("mlp:huge", "mlp has no size 'huge'")]
)
def test_unknown_names_are_refused(bench, name, message):
    done = bench(name)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    "wrong",
    [
        {"y": np.array([1e-9, 2.002e-9])},
        {"y": np.array([1e-9, np.nan])},
        {"y": np.array([1e-9, np.inf])},
        {"y": np.array([[1e-9, 2e-9]])},
        {"y": np.array([1e-9, 2e-9], np.float32)},
        {"z": np.array([1e-9, 2e-9])},
        {},
    ],
)
def test_agreement_allows_rounding_and_nothing_else(monkeypatch, wrong):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from harness.agreement import UnequalResultsError, require_agreement

    right = {"y": np.array([1e-9, 2e-9])}
    require_agreement({"a": right, "b": {"y": right["y"] * (1 + 1e-6)}})
    with pytest.raises(UnequalResultsError):
        require_agreement({"a": right, "b": right, "c": wrong})
