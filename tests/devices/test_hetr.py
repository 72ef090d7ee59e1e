"""What the `hetr` transformer does with placement, in one process."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import scipy.sparse

import ngraph_ir as ng
from ngraph_ir.runtime.tables import Header, PoolField
from ngraph_ir.transformers.cpu.program import NativeProgram
from ngraph_ir.transformers.hetr import opening
from ngraph_ir.transformers.numpy import _Interpreter

from .support import assert_same, check, group, make, steps, values


class TestWithoutPlacement:
    def test_the_program_is_that_of_the_cpu_transformer(self):
        x = ng.placeholder({"A": 3}, metadata={"device_id": "0", "note": 1})
        y = ng.uniform(x) * x
        ours, theirs = (make(name, threads=3).computation(y, x) for name in ("hetr", "cpu"))
        assert type(ours._versions.latest.program) is NativeProgram
        assert ours.ir() == theirs.ir()
        assert (ours.stats.kernels, ours.stats.bytes_moved) == (theirs.stats.kernels, 0)
        assert (ours(2) == theirs(2)).all()

    def test_nothing_for_several_devices_is_imported(self):
        code = (
            "import sys, ngraph_ir as ng; ng.evaluate(ng.variable(()) + 1); "
            "assert not {'networkx', 'mpi4py', 'ngraph_ir.transformers.hetr.threads'} "
            "& {*sys.modules}"
        )
        subprocess.run([sys.executable, "-c", code], check=True)

    def test_a_transformer_chosen_by_name_ignores_tags(self, transformer):
        with ng.metadata(device="gpu", device_id=("4", "5")):
            y = ng.variable((), initial_value=1) + 1
        f = transformer.computation(y)
        assert (f(), f.stats.bytes_moved) == (2, 0)


class TestTransfers:
    def test_a_value_goes_to_a_device_once(self):
        x = ng.placeholder({"A": 10}, metadata={"device_id": "2"})
        with ng.metadata(device_id="1"):
            results = [ng.sin(x), ng.cos(x)]
        with group(2):
            results.append(ng.exp(x) * x)
        with ng.metadata(device_id=["1", "0"]):
            results.append(ng.tanh(x))
        assert check(results, values(x)).stats.bytes_moved == 2 * 40

    def test_each_device_has_its_own_kind_of_transformer(self):
        x = ng.placeholder({"A": 3})
        with ng.metadata(device="numpy", device_id="1"):
            y = ng.sin(x)
        f = check([y + 1], values(x), "cpu")
        programs = {str(s.device): type(p) for s, p in f._versions.latest.program.programs.items()}
        assert programs == {"numpy1": _Interpreter, "cpu0": NativeProgram}
        assert steps(f, "numpy1") == ["compute (argument0) -> (b2):", "send b2 to cpu0: 12 bytes"]
        assert "receive(" in f.ir("placed") and "-- cpu0 --" in f.ir("loops")

    def test_independent_work_is_done_before_a_device_waits(self):
        x, towers = ng.placeholder({"A": 50, "B": 50}), []
        for number in "01":
            with ng.metadata(device_id=number):
                towers.append(ng.dot(x, ng.variable({"B": 50, "C": 50}, initial_value=1)))
        f = check([towers[0] + towers[1]], values(x))
        assert [line.split()[0] for line in steps(f, "numpy0")] == ["compute", "receive", "compute"]

    def test_partitions_run_side_by_side(self, monkeypatch):
        meeting, run = threading.Barrier(3, timeout=20), _Interpreter.run
        monkeypatch.setattr(_Interpreter, "run", lambda *args: (meeting.wait(), run(*args))[1])
        x = ng.placeholder(())
        results = [ng.add(x, n, metadata={"device_id": n}) for n in range(3)]
        assert make(device="numpy").computation(results, x)(1) == (1, 2, 3)

    def test_the_threads_are_divided_into_pools_of_their_own(self):
        with group(3, "A"):
            x = ng.placeholder({"A": 300_000})
            w = ng.variable(x.axes)
            f = make(threads=7).computation(ng.assign(w, ng.exp(x)), x)
        f(0)
        assert (f.transformer.get(w) == 1).all()
        pools = [
            program._run.table[Header.POOL]
            for program in f._versions.latest.program.programs.values()
        ]
        sizes = [
            np.ctypeslib.ctypes.c_int64.from_address(int(p) + PoolField.THREADS) for p in pools
        ]
        assert (len(set(pools)), [size.value for size in sizes]) == (3, [3, 2, 2])

    @pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
    def test_a_forked_child_can_call(self):
        x = ng.placeholder((), metadata={"device_id": "1"})
        f = make(device="numpy").computation(x + 1, x)
        f(0)
        if (child := os.fork()) == 0:
            threading.Timer(20, os._exit, [9]).start()
            os._exit(int(f(2)))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


class TestSplitting:
    @pytest.mark.parametrize(
        "reduce", [ng.sum, ng.mean, ng.max, ng.prod, ng.variance, ng.argmin, ng.logsumexp]
    )
    def test_a_reduction_moves_its_partial_results_and_not_its_operand(self, reduce):
        with group(3, "A"):
            x = ng.placeholder({"A": 100, "B": 2})
            y = reduce(x, "A")
        assert 0 < check([y], values(x)).stats.bytes_moved <= 2 * 6 * 8

    def test_a_nan_on_any_device_reaches_the_maximum(self):
        with group(3, "A"):
            x = ng.placeholder({"A": 3, "B": 3})
            f = make().computation(ng.max(x, "A"), x)
        assert np.isnan(f(np.where(np.eye(3), np.nan, 1))).all()

    def test_an_op_that_needs_the_whole_axis_gets_it_gathered(self):
        with group(2, "A"):
            x = ng.placeholder({"A": 10})
            y = ng.cumsum(x, "A")
        assert check([y], values(x)).stats.bytes_moved == 20

    def test_a_split_follows_its_axis_through_renaming_and_merging(self):
        with group(2, "A"):
            x = ng.placeholder({"A": 5, "B": 4})
            merged = ng.sin(ng.merge_axes(ng.rename(x, {"A": "C"}), ["C", "B"], "D"))
            y = ng.max(ng.split_axis(merged, "D", {"E": 10, "F": 2}), ["E", "F"])
        assert check([y], values(x)).stats.bytes_moved == 4

    def test_a_group_can_change_the_axis_that_it_splits(self):
        with group(2, "A"):
            x = ng.placeholder({"A": 6, "B": 4})
        with group(2, "B"):
            w = ng.variable(x.axes)
            write = ng.assign(w, ng.cumsum(x, "A"))
        assert check([write], values(x)).stats.bytes_moved == 6 * 4 * 4 // 2

    @pytest.mark.parametrize("device", ["numpy", "cpu"])
    def test_draws_are_those_of_one_device(self, device):
        with group(3, "B"):
            draws = [ng.uniform({"A": 2, "B": 7})]
            draws.append(
                ng.scan(lambda c, _: (c, ng.uniform(c)), draws[0], None, ng.make_axis(2))[1]
            )
        check(draws, {}, device, tolerance=0)

    def test_unset_lengths_are_split_in_each_call(self):
        with group(3, "N"):
            x = ng.placeholder({"N": None, "F": 2})
            y = ng.softmax(x, "N") - ng.mean(x, "N")
        split, whole = make(device="numpy").computation(y, x), make("numpy").computation(y, x)
        for length in 7, 1, 300, 7:
            given = np.random.default_rng(length).normal(size=(length, 2))
            assert_same([split(given)], [whole(given)])

    @pytest.mark.parametrize("device", ["numpy", "cpu"])
    @pytest.mark.parametrize("axis", ["rows", "columns", "K"])
    def test_sparse_products_and_their_gradients(self, device, axis):
        matrix = ng.sparse_placeholder({"rows": 7, "columns": 5})
        with group(3, axis):
            w = ng.variable({"columns": 5, "K": 4}, initial_value=np.arange(4))
            y = ng.dot(matrix, w)
            gradient = ng.deriv(ng.sum(ng.sin(y), out_axes=()), w)
        given = scipy.sparse.csr_array(np.arange(35.0).reshape(7, 5) % 3)
        f = check([y, gradient], {matrix: given}, device)
        assert ("sparsedot" in f.ir("partitions").split(f"{device}1:\n")[1]) == (axis != "columns")

    @pytest.mark.parametrize("axis", ["N", "H", "T"])
    def test_loops_branches_and_checkpoints_with_their_gradients(self, axis):
        with group(2, axis):
            x = ng.placeholder({"T": 4, "N": 3, "H": 5})
            w = ng.variable({"H": 5}, initial_value=np.linspace(-1, 1, 5))
            h, ys = ng.scan(lambda h, x: (ng.tanh(x + ng.dot(h, w)), h), x[0], x, "T")
            h = ng.cond(ng.sum(h, out_axes=()) > 0, lambda: h * w, lambda: ng.broadcast(w, h.axes))
            h = ng.while_loop(
                lambda h: ng.max(abs(h), out_axes=()) < 9, lambda h: h * 2, h, max_trips=9
            )
            h = ng.checkpoint(lambda h: ng.sin(h * w - ng.mean(h, "N")), h)
            cost = ng.sum(h * ys, out_axes=())
        check([cost, *ng.deriv(cost, [w, x])], values(x))

    @pytest.mark.parametrize("reverse", [False, True])
    def test_a_scan_over_heavy_layers_keeps_their_weights_split(self, monkeypatch, reverse):
        monkeypatch.setattr(opening, "_MIN_TRIP_WORK", 100)
        with group(2, "H"):
            x, shift = ng.placeholder({"N": 2, "F": 4}), ng.placeholder({"F": 4})
            ws = ng.placeholder({"L": 3, "F": 4, "H": 50})

            def layer(h, w):
                h = ng.tanh(ng.dot(ng.sin(ng.dot(h, w)), w) / 50 + shift)
                return h, h

            last, every = ng.scan(layer, x, ws, "L", reverse)
            cost = ng.sum(last * every, out_axes=())
        f = check([cost, every, *ng.deriv(cost, [x, shift])], values(x, shift, ws))
        assert "H=50" not in f.ir("partitions")

    def test_tags_inside_a_checkpoint_or_a_loop_place_it(self):
        x = ng.placeholder({"T": 4})

        def step(total, item):
            with ng.metadata(device_id="1"):
                return ng.sin(total + item), None

        def block(y):
            with ng.metadata(device_id="2"):
                y = ng.sin(y)
            return ng.cos(y, metadata={"device_id": "3"})

        y = ng.checkpoint(block, ng.scan(step, x[0], x, "T")[0])
        f = check([y, ng.deriv(y, x)], values(x))
        assert all(f"numpy{number}:" in f.ir("partitions") for number in "123")

    @pytest.mark.parametrize(
        ("reduce", "func", "expected"),
        [(ng.sum, "sum", 10), (ng.sum, "mean", 5), (ng.mean, "mean", 2), (ng.mean, "sum", 4)],
    )
    def test_reduce_func_says_how_partial_results_combine(self, reduce, func, expected):
        with group(2, "N", reduce_func=func):
            x = ng.placeholder({"N": 5})
            results = [reduce(x, "N"), ng.max(x, "N")]
        assert make(device="numpy").computation(results, x)(np.arange(5)) == (expected, 4)


class TestState:
    def test_split_state_is_read_written_fed_and_shared(self):
        transformer, rows = make(device="numpy"), np.arange(10, dtype=np.float32).reshape(2, 5)
        with group(3, "B"):
            w = ng.variable({"A": 2, "B": 5}, initial_value=rows)
            double = transformer.computation(ng.assign(w, 2 * w))
        double()
        np.testing.assert_array_equal(transformer.get(w), 2 * rows, strict=True)
        transformer.set(w, 1)
        assert transformer.computation(ng.sum(w, out_axes=()))() == 10
        np.testing.assert_array_equal(transformer.computation(-w, w)(rows), -rows)
        np.testing.assert_array_equal(transformer.get(w), rows)

    def test_state_stays_where_it_was_first_put(self):
        transformer = make(device="numpy")
        w = ng.variable({"A": 4}, metadata={"device_id": ["1", "2"], "parallel": "A"})
        transformer.set(w, [1, 2, 3, 4])
        w.metadata.clear()
        assert transformer.computation(ng.sum(w))() == 10

    def test_an_untagged_update_runs_where_its_variable_is(self):
        with group(2, "A"):
            w = ng.variable({"A": 100}, initial_value=1)
            cost = ng.sum(w * w)
        assert check([ng.assign(w, w - 0.1 * ng.deriv(cost, w))], {}).stats.bytes_moved == 0

    def test_numeric_derivatives_leave_split_state_alone(self):
        with group(2, "A"):
            w = ng.variable({"A": 3}, np.float64, 2)
            y = ng.sum(w * w)
        ng.transformers.set_transformer_factory(lambda: make(device="numpy"))
        try:
            with ng.testing.ExecutorFactory() as ex:
                slope = ex.numeric_derivative(y, w, 1e-3)(np.arange(3.0))
                np.testing.assert_allclose(slope, [0, 2, 4], atol=1e-6)
                assert (ex.transformer.get(w) == 2).all()
        finally:
            ng.transformers.set_transformer_factory(None)
