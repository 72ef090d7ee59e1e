"""The benchmark harness's own logic, on workloads that need neither PyTorch nor JAX."""

import json
import statistics
import subprocess
import sys
from itertools import groupby
from pathlib import Path
from xml.etree import ElementTree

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


def test_quantised_logits_must_be_about_as_good_as_the_peers(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from harness.agreement import UnequalResultsError
    from harness.quantised_logits import LogitCheck

    exact, ours, theirs = np.random.default_rng(0).standard_normal((3, 4, 1000))

    def results(our_error, their_error):
        found = {"ngraph_ir": exact + our_error * ours, "peer": exact + their_error * theirs}
        return {engine: {"output": logits} for engine, logits in found.items()}

    check = LogitCheck()
    with pytest.raises(UnequalResultsError, match="disagree"):
        check(results(0.1, 0))
    check(results(0.001, 0))
    check(results(0.33, 0.3))
    assert check.errors == pytest.approx({"ngraph_ir": 0.33, "peer": 0.3}, abs=0.01)
    for wrong in 0.5, np.nan:
        with pytest.raises(UnequalResultsError):
            check(results(wrong, 0.3))


@pytest.fixture
def contests(monkeypatch):
    """Makes a contest of each case of some names, with the ratio that `ratio_of` gives a label."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    from harness.contest import Contest, Timing
    from harness.selection import select

    def make(names, ratio_of):
        ours = Timing([0.98, 0.98, 1, 1.02, 1.02])
        return [
            Contest(case, {"ngraph_ir": ours, "jax": Timing([ratio_of(case.label)] * 5)})
            for case in select(names).cases
        ]

    return make


def test_a_mean_counts_each_workload_once_and_is_judged_only_when_whole(contests):
    from harness.summary import summarise

    def ratio_of(label):
        return {"gru": 2**9, "tiny": 100, "matmul": 0.99}.get(label.partition(":")[0], 1)

    found = contests(["models", "tiny", "matmul:large"], ratio_of)
    mean, losses, share, *resnets = summarise(found, 20)
    assert [(each.target, each.verdict) for each in resnets] == [(1.1, "MISSED")] * 2
    assert (mean.value, mean.verdict) == (pytest.approx(2), "met")
    assert losses.value == 0
    assert (share.value, share.verdict) == (pytest.approx(100 * 2 * 2048**3 / 20e9), "met")

    part, losses = summarise(contests(["gru"], lambda label: 0.97), None)
    assert (part.verdict, losses.value, losses.verdict) == (None, 4, "MISSED")


def test_denormals_are_judged_by_our_own_times(contests):
    from harness.contest import Timing
    from harness.summary import summarise

    denormal, infinite = contests(["window_attention"], lambda label: 5)
    denormal.timings["ngraph_ir"] = Timing([2.0] * 5)
    *_, figure = summarise([denormal, infinite], None)
    assert (figure.value, figure.verdict) == (2, "MISSED")


@pytest.mark.parametrize("size", ["standard", "sliding"])
def test_long_attention_is_the_attention_that_it_names(contests, size):
    from harness.workload import WORKLOADS, load_file

    workload = load_file(WORKLOADS["long_attention"])
    lengths = workload["SIZES"][size] | {"length": 9}
    window = lengths["window"] = lengths["window"] and 4
    data = workload["make_data"](np.random.default_rng(0), **lengths)
    step = workload["with_ngraph_ir"](data)
    output = step.results(step.run())["output"]
    for row in range(9):
        keys, values = (x[:, max(row + 1 - (window or 9), 0) : row + 1] for x in data[1:3])
        shares = np.exp(data.queries[:, :, row] @ keys.swapaxes(1, 2) / 8)
        expected = shares / shares.sum(-1, keepdims=True) @ values
        np.testing.assert_allclose(output[:, :, row], expected, atol=1e-5)


def test_names_select_parts_and_nothing_twice(contests):
    from harness.selection import select

    chosen = select(["mlp", "mlp:awkward", "peak_memory:tiny:awkward", "import_time"])
    assert [case.label for case in chosen.cases] == ["mlp:standard", "mlp:awkward"]
    assert list(chosen.measurements) == ["peak_memory:tiny:awkward", "import_time"]
    assert "first_result:resnet50:standard" in select([]).measurements
    lengths = select(["lengths"]).measurements
    assert {"free_lengths:gru:awkward", "new_length", "many_shapes"} <= lengths.keys()
    assert "free_lengths:gru:unrolled" not in lengths


def test_the_chart_has_a_bar_for_each_ratio_and_the_table_marks_ties(contests):
    import chart

    ratios = {"mlp:standard": 4, "mlp:awkward": 0.5, "tiny:standard": 1.01}
    found = [contest.as_json() for contest in contests(list(ratios), ratios.get)]
    bars = ElementTree.fromstring(chart.svg(found)).findall("{*}rect")[-3:]
    (gain_x, gain), (loss_x, loss), _ = ((int(b.get("x")), int(b.get("width"))) for b in bars)
    assert gain == pytest.approx(2 * loss, abs=2) and loss_x + loss == gain_x

    setting = {"cpu": "Z", "threads": 2, "rounds": 5, "versions": {}}
    setting |= {"peak_gflops": None, "transformer": None}
    empty = {key: [] for key in ("summary", "overheads", "failures")}
    text = chart.markdown({"setting": setting, "workloads": found, **empty})
    rows = [line.split("|") for line in text.splitlines() if line.startswith("| tiny")]
    assert [(row[1].strip(), row[3].strip()) for row in rows] == [("tiny", "tie: 1.01 (jax)")]
    (model,) = [line.split("|") for line in text.splitlines() if line.startswith("| mlp")]
    assert [cell.endswith("(jax) ") for cell in model[2:-1]] == [False, True, False, True]


def test_the_manual_sets_each_job_beside_its_fastest_peer():
    import chart

    def runs(empty, warm):
        rest = {"first_seconds": 0.5, "rest_seconds": 1.0, "peak_bytes": 2**20}
        return {"empty": {"seconds": empty, **rest}, "warm": {"seconds": warm, **rest}}

    medians = {"ngraph_ir": runs(5, 2), "torch": runs(3, 4), "jax": runs(9, 3.5)}
    job = {"name": "train", "calls": 3, "medians": medians, "left_out": {}}
    setting = {"cpu": "Z", "threads": 2, "versions": {}, "transformer": None}
    text = chart.markdown({"setting": setting, "jobs": [job], "summary": [], "failures": []})
    row = next(line for line in text.splitlines() if "train" in line)
    cells = [cell.strip() for cell in row.split("|")[2:-1]]
    assert cells == ["2.00 s", "3.00 s (torch)", "1.50", "5.00 s"]


COSTLY = """
import os, time
from pathlib import Path
import numpy as np
from harness.workload import Step

SIZES = {"only": {}}

def make_data(rng):
    return None

def with_ngraph_ir(data):
    np.ones(40 * 2**17)
    with Path(__file__).with_name("starts").open("a") as log:
        print(os.environ["NGRAPH_NUM_THREADS"], os.environ["NGRAPH_CACHE_DIR"], file=log)
    return Step(lambda: time.sleep(0.001), lambda _: {"y": np.ones(1)})
"""


@pytest.mark.slow
def test_costs_are_measured_in_the_settings_that_they_name(bench, tmp_path):
    (tmp_path / "costly.py").write_text(COSTLY)
    done = bench("contention:costly.py", "first_result:costly.py")
    assert done.returncode == 0, done.stdout + done.stderr
    starts = [line.split() for line in (tmp_path / "starts").read_text().splitlines()]
    threads, caches = zip(*starts, strict=True)
    assert threads[:2] == ("1", "2")
    assert caches[::2] == caches[1::2] and len(set(caches)) == 4
    *_, empty, warm = record(tmp_path)["overheads"]
    # The workload holds 40 MiB for a moment.
    assert all(39 < run["peak_bytes"] / 2**20 < 50 for run in empty["readings"] + warm["readings"])


GROWING = """
import numpy as np
from harness.workload import Step

SIZES = {"linear": {"length": 1, "power": 1}, "quadratic": {"length": 1, "power": 2}}

def make_data(rng, length, power):
    return np.ones(int(2**24 * (length / 10_000) ** power))

def with_ngraph_ir(data):
    return Step(lambda: None, dict)
"""


@pytest.mark.slow
def test_memory_that_grows_with_the_square_of_a_length_is_told_from_linear(bench, tmp_path):
    (tmp_path / "growing.py").write_text(GROWING)
    done = bench("memory_growth:growing.py", "memory_growth:tiny:standard")
    assert "tiny:standard was not measured: it has no length" in done.stdout
    linear, quadratic = record(tmp_path)["overheads"]
    assert (linear["value"], linear["verdict"]) == (pytest.approx(1, abs=0.1), "met")
    assert (quadratic["value"], quadratic["verdict"]) == (pytest.approx(2.4, abs=0.3), "MISSED")


@pytest.mark.slow
def test_free_lengths_are_timed_against_fixed_ones(bench, tmp_path):
    done = bench("free_lengths:mlp:awkward", "free_lengths:tiny:standard")
    assert "tiny:standard was not measured: it is not written with free lengths" in done.stdout
    (figure,) = record(tmp_path)["overheads"]
    free, fixed = (statistics.median(figure["readings"][kind]) for kind in ("free", "fixed"))
    assert figure["value"] == free / fixed


# Each run logs its engine, and what it found in its disk cache.
JOB = """
import os, time
from functools import partial
from pathlib import Path
import numpy as np

TARGET = 1
LEFT_OUT = {"jax": "it is a toy"}

def make_data(rng):
    return 0.05, [0, 1, 2]

def work(engine, error, loading_seconds, calls):
    cache = Path(os.environ["BENCH_PEER_CACHE"])
    with Path(__file__).with_name("calls").open("a") as log:
        print(engine, *os.listdir(cache), file=log)
    (cache / engine).touch()
    time.sleep(loading_seconds)
    for call in calls:
        yield np.array([call + error * (call == 2)])

with_ngraph_ir, with_numpy = partial(work, "ours", 1), partial(work, "peer", 0)
"""


@pytest.fixture
def bench_job(tmp_path):
    def run(*options):
        (tmp_path / "toy.py").write_text(JOB)
        options += "--json", "out.json", "--engines", "ngraph_ir", "numpy", "jax"
        command = [sys.executable, BENCHMARKS / "run_jobs.py", "toy.py", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def test_a_job_runs_in_turn_with_an_empty_and_then_a_warm_cache(bench_job, tmp_path):
    done = bench_job("--repeats", "2", "--calls", "2")
    assert done.returncode == 0, done.stdout + done.stderr
    ours, peer = [["ours"], ["ours", "ours"]], [["peer"], ["peer", "peer"]]
    assert calls(tmp_path) == ours + peer + peer + ours

    (job,), (empty, warm, compiled, memory) = map(record(tmp_path).get, ("jobs", "summary"))
    for run in job["runs"]["ngraph_ir"]["warm"]:
        assert run["first_seconds"] > 0.05
        assert run["seconds"] == pytest.approx(run["first_seconds"] + run["rest_seconds"])
    ours, peer = ([each["seconds"] for each in runs.values()] for runs in job["medians"].values())
    assert (empty["value"], warm["value"]) == (peer[0] / ours[0], min(peer) / ours[1])
    ours, peer = (
        [run["rest_seconds"] for run in runs.values()] for runs in job["medians"].values()
    )
    assert compiled["value"] == min(peer) / ours[1]
    ours, peer = ([run["peak_bytes"] for run in runs.values()] for runs in job["medians"].values())
    assert memory["value"] == ours[1] / min(peer)
    assert "toy leaves out jax: it is a toy." in done.stdout
    # Part of a job is not judged.
    assert warm["verdict"] is None


def test_a_job_with_one_unequal_result_is_not_timed(bench_job, tmp_path):
    done = bench_job()
    assert done.returncode == 1
    assert (
        "toy was not timed: ngraph_ir (empty) and numpy (empty) disagree on 'call 2'" in done.stdout
    )
    assert record(tmp_path)["jobs"] == []
