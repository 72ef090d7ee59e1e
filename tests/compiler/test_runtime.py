"""Threads, kernel caches and memory."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.caching import background, files, keys
from ngraph_ir.runtime import threads
from ngraph_ir.runtime.quota import granted_cores
from ngraph_ir.transformers.cpu import kernel_cache

VALUES = np.random.default_rng(0).standard_normal((300, 300)).astype(np.float32)


def cpu(**options):
    return ng.transformers.make_transformer_factory("cpu", **options)()


def parallel_work(transformer):
    x = ng.placeholder({"a": 300, "b": 300})
    y = ng.softmax(ng.dot(x, ng.rename(x, {"a": "c"})) / 50, "c")
    return transformer.computation([y, ng.sum(ng.sin(y), out_axes=())], x)


def assert_same_bits(actual, expected):
    assert [x.tobytes() for x in actual] == [x.tobytes() for x in expected]


@pytest.mark.parametrize("count", [2, 5])
def test_the_count_of_threads_changes_no_bit(count):
    f, expected = parallel_work(cpu(threads=count)), parallel_work(cpu(threads=1))(VALUES)
    for _ in range(30):
        assert_same_bits(f(VALUES), expected)


def test_python_threads_share_a_pool_and_a_transformer():
    first = cpu(threads=2)
    functions = [parallel_work(each) for each in (first, first, cpu(threads=2))]
    expected = functions[0](VALUES)
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda f: f(VALUES), functions * 20):
            assert_same_bits(results, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_forked_child_gets_threads_of_its_own_and_both_exit_cleanly():
    code = """if True:
        import os, ngraph_ir as ng
        x = ng.placeholder({"i": 10**6})
        factory = ng.transformers.make_transformer_factory("cpu", threads=3)
        f = factory().computation(ng.sum(ng.cos(x)), x)
        assert f(0) == 10**6
        if not os.fork():
            assert f(0) == 10**6 and len(os.listdir("/proc/self/task")) == 3
        else:
            assert os.wait()[1] == 0
            f(0)
    """
    subprocess.run([sys.executable, "-P", "-c", code], check=True, timeout=100)


def test_threads_follow_the_option_then_the_variable_then_the_quota(monkeypatch):
    monkeypatch.setenv("NGRAPH_NUM_THREADS", "7")
    assert (threads.thread_count(3), threads.thread_count(None)) == (3, 7)
    monkeypatch.delenv("NGRAPH_NUM_THREADS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(threads, "_quota", threads._quota.__wrapped__)
    for quota, expected in [(None, 8), (3, 3), (20, 8)]:
        monkeypatch.setattr(threads, "granted_cores", lambda quota=quota: quota)
        assert threads.thread_count(None) == expected


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("root", "group", "quotas", "expected"),
    [
        ("/", "/", {".": 2.5}, 3),
        ("/", "/jobs/a:b", {"jobs": None, "jobs/a:b": 0.5, "jobs/other": 7}, 1),
        ("/", "/jobs/one/step", {".": 6, "jobs": 2, "jobs/one": 4}, 2),
        ("/", "/jobs/one", {"jobs/one": None, "jobs/two": 1}, None),
        ("/docker/1f", "/docker/1f/inner", {".": 4, "inner": 3, "docker/1f": 1}, 3),
        ("/docker/1f", "/docker/2e", {".": 4}, None),
    ],
)
def test_the_quota_is_the_least_along_the_process_s_own_group(
    version, root, group, quotas, expected, tmp_path
):
    mount = tmp_path / "control groups"
    for path, cores in quotas.items():
        (folder := mount / path).mkdir(parents=True, exist_ok=True)
        time = cores and int(cores * 50000)
        if version == 1:
            (folder / "cpu.cfs_quota_us").write_text(f"{time or -1}\n")
            (folder / "cpu.cfs_period_us").write_text("50000\n")
        else:
            (folder / "cpu.max").write_text(f"{time or 'max'} 50000\n")
    own = f"3:cpuset:/x\n2:cpu,cpuacct:{group}\n0::/\n" if version == 1 else f"0::{group}\n"
    system = "cgroup cgroup rw,cpu,cpuacct" if version == 1 else "cgroup2 cgroup2 rw"
    place = str(mount).replace(" ", "\\040")
    (tmp_path / "cgroup").write_text(own)
    (tmp_path / "mountinfo").write_text(
        f"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n37 20 0:33 {root} {place} rw shared:9 - {system}\n"
    )
    assert granted_cores(tmp_path) == expected
    assert granted_cores(tmp_path / "not linux") is None


def test_bad_options_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="threads must be a whole number from 1 to 1024, not 0"):
        cpu(threads=0)
    with pytest.raises(ValueError, match="no instruction set 'avx9'"):
        cpu(instruction_set="avx9")
    monkeypatch.setenv("NGRAPH_NUM_THREADS", "many")
    with pytest.raises(ValueError, match=r"NGRAPH_NUM_THREADS must .* not 'many'"):
        cpu()


@pytest.fixture
def compile_afresh(monkeypatch, tmp_path):
    """Compiles one kernel as a new process would, and says whether the disk had it."""
    cpu().computation(ng.variable(()))
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path / "cache"))

    def was_stored(factor=3):
        monkeypatch.setattr(kernel_cache, "_in_use", {})
        x = ng.placeholder({"i": 3})
        f = cpu().computation(x * factor, x)
        assert f(2).tolist() == [2 * factor] * 3
        return f.stats.cache_hits == 1

    return was_stored


def test_kernels_are_kept_in_a_private_folder(compile_afresh):
    assert (compile_afresh(), compile_afresh(), compile_afresh(5)) == (False, True, False)
    assert files.folder().stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"),
        lambda path: path.chmod(0o666),
    ],
)
def test_a_damaged_or_shared_file_is_compiled_again(compile_afresh, damage):
    compile_afresh()
    damage(*files.folder().iterdir())
    assert (compile_afresh(), compile_afresh()) == (False, True)


def test_an_unusable_folder_only_costs_compiles(compile_afresh):
    files.folder().write_text("a file")
    assert (compile_afresh(), compile_afresh()) == (False, False)


def test_the_oldest_files_go_when_the_folder_is_too_large(compile_afresh, monkeypatch):
    compile_afresh(3)
    (old,) = files.folder().iterdir()
    os.utime(old, (0, 0))
    monkeypatch.setattr(files, "MAX_BYTES", old.stat().st_size * 3 // 2)
    monkeypatch.setattr(files, "_PRUNE_INTERVAL", 1)
    compile_afresh(5)
    background.finish()
    assert (old.exists(), compile_afresh(5)) == (False, True)


def test_a_computation_outlives_the_cache_and_its_graph_does_not_outlive_it():
    x = ng.placeholder({"i": 3})
    f = cpu().computation(x * 11.5, x)
    kernel_cache._recent.clear()
    gc.collect()
    assert f(2).tolist() == [23] * 3
    graph = weakref.ref(x)
    del f, x
    gc.collect()
    assert graph() is None


def test_results_that_are_kept_never_change():
    x = ng.placeholder({"i": 2**19})
    f = cpu().computation(x + 1, x)
    kept = [f(0), f(1)[::2], memoryview(f(2)), np.from_dlpack(f(3))]
    for _ in range(3):
        f(9)
    assert [each[5] for each in kept] == [1, 2, 3, 4]


def test_a_larger_program_moves_the_arena_under_a_smaller_one():
    transformer = cpu()
    x = ng.placeholder({"i": 5})
    small = transformer.computation(ng.sort(x, "i"), x)
    parallel_work(transformer)(VALUES)
    assert small([3, 1, 2, 0, 4]).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("shape", [(1, 2**24 + 5), (130, 2**17)])
@pytest.mark.parametrize("order", ["kept summed", "summed kept"])
def test_long_float32_sums_do_not_drift(shape, order):
    lengths = dict(zip(["kept", "summed"], shape, strict=True))
    x = ng.placeholder({name: lengths[name] for name in order.split()})
    total = cpu().computation(ng.sum(x, "summed"), x)(0.1)
    np.testing.assert_allclose(total, 0.1 * shape[1], 2e-6)


@pytest.mark.slow
def test_a_deep_chain_compiles_without_recursion():
    x = y = ng.placeholder({"i": 3})
    for _ in range(2500):
        y = 1 - y * x
    value, slope = cpu().computation([y, ng.deriv(ng.sum(y), x)], x)(0.5)
    np.testing.assert_allclose([value, slope], [[1 / 1.5] * 3, [-1 / 1.5**2] * 3], 1e-5)


def test_importing_loads_no_heavy_package():
    heavy = "{'llvmlite', 'ml_dtypes', 'optree', 'safetensors', 'scipy', 'networkx', 'google'}"
    code = "import sys; old = {*sys.modules}; from ngraph_ir import dot, transformers"
    code += f"; print({heavy} & ({{*sys.modules}} - old))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "set()\n"


def test_another_compiler_does_not_take_the_stored_kernels(monkeypatch, compile_afresh):
    was_stored = compile_afresh
    assert [was_stored(), was_stored()] == [False, True]
    monkeypatch.setattr(keys, "COMPILER", "of another release")
    assert [was_stored(), was_stored()] == [False, True]


def test_each_variant_of_a_kernel_is_found_on_disk_whichever_was_stored_first(
    monkeypatch, tmp_path
):
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path))
    x, w = ng.placeholder({"N": None, "F": 40}), ng.placeholder({"F": 40, "G": 90})

    def compiled(lengths):
        monkeypatch.setattr(kernel_cache, "_in_use", {})
        run = cpu().computation(ng.dot(x, w), x, w)
        for rows in lengths:
            assert (run(np.ones((rows, 40)), 2) == np.full((rows, 90), 80)).all()
        return run.stats.kernels_compiled

    assert [compiled([1, 5, 100]), compiled([200, 1, 6])] == [3, 0]


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_left_as_it_was_even_by_a_compile_that_fails(was_enabled):
    x, y = ng.placeholder({"N": None}), ng.placeholder({"N": None})
    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(ValueError, match="length"):
            cpu().computation(x + y, x, y)(np.ones(2), np.ones(3))
        assert gc.isenabled() is was_enabled
    finally:
        gc.enable()
