"""A slice of `make fuzz`, and checks that it can fail."""

import inspect
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from op_table.records import RECORDS

import ngraph_ir as ng
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM
from ngraph_ir.op_graph.ops.slicing import Slice
from ngraph_ir.op_graph.ops.transcendental import TANH
from ngraph_ir.op_graph.primitive import IDENTITY
from ngraph_ir.transformers.cpu.targets import usable_targets
from ngraph_ir.transformers.passes import simplify
from ngraph_ir.transformers.passes.rewriting import rule

from . import checking
from .checking import check
from .files import check_file
from .generator import random_program
from .mapping import can_map, check_mapped
from .oracle import WrongValue
from .program import Program
from .reach import reached
from .shrinking import shrink

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("family", "seeds"),
    [
        (None, range(30)),
        ("large", range(4)),
        ("counted", range(4)),
        ("everyday", range(8)),
        ("tokens", range(3)),
        ("attention", range(2)),
        ("narrow", range(3)),
        ("transforms", range(3)),
        pytest.param("transforms", range(3, 60), marks=slow),
        ("linalg", range(3)),
        pytest.param("linalg", range(3, 60), marks=slow),
        pytest.param("counted", range(4, 30), marks=slow),
        pytest.param("large", range(4, 30), marks=slow),
    ],
    ids=str,
)
def test_random_graphs(family, seeds):
    for seed in seeds:
        checked(seed, family)


def checked(seed, family):
    program = random_program(seed, family)
    try:
        return check(program)
    except Exception as error:
        error.add_note(f"seed {seed}:\n{program}")
        raise


@pytest.mark.parametrize(
    ("family", "name", "seeds"),
    [
        (None, "numpy", range(60)),
        ("transforms", "numpy", range(40)),
        ("transforms", "cpu", range(400, 404)),
        ("counted", "numpy", range(30, 70)),
        pytest.param(None, "cpu", range(60, 260), marks=slow),
        pytest.param("transforms", "cpu", range(40, 140), marks=slow),
    ],
    ids=str,
)
def test_vmap_equals_a_loop(family, name, seeds):
    programs = {seed: random_program(seed, family) for seed in seeds}
    compared = [check_mapped(each, seed, name) for seed, each in programs.items() if can_map(each)]
    assert sum(compared) >= len(seeds) / (10 if family == "counted" else 3)


def test_a_wrong_batching_rule_is_caught(monkeypatch):
    program = Program({"a": 3}, "smooth", ("v0 = fed(1, [a], 'float32')", "v1 = v0[::-1]"), ("v1",))
    assert check_mapped(program, 1)
    monkeypatch.setattr(Slice, "batched", lambda self, op, args, axis: (IDENTITY, args))
    with pytest.raises(WrongValue):
        check_mapped(program, 1)


KERNELS = [
    f"{kind} kernel, free {side} loop"
    for kind in ("map", "contract", "recur", "add_to", "sort")
    for side in ("outer", "inner")
]
CORRELATIONS = [
    f"correlation for the {tensor}{kind}"
    for tensor in ("output", "input", "filters")
    for kind in ("", ", same with strides", ", grouped", ", depthwise")
]
VIEWS = ["broadcast", "relabel", "slice", "concat", "merge", "split", "gather", "scatter"]
# Only a random draw shifts bits. The gradient of a slice is an update, and of a scan its reverse.
OTHERS = ["shift_right", "update", "scan", "scan, reversed", "cond", "while", "checkpoint"]


@slow
@pytest.mark.parametrize(
    ("family", "seeds", "wanted"),
    [
        (None, range(30, 330), [*KERNELS, "kernel in parts", "sparse kernel", *VIEWS, *OTHERS]),
        ("windows", range(250), [*CORRELATIONS, "maxpool", "towinners", "fromwinners", "clamped"]),
    ],
    ids=["mixture", "windows"],
)
def test_every_kind_of_work_is_checked_at_several_lengths(family, seeds, wanted):
    outcomes = [checked(seed, family) for seed in seeds]
    varied = [computation for computation, calls in outcomes if calls > 1]
    assert len(varied) > 0.7 * len(seeds)
    assert set(wanted) - set().union(*map(reached, varied)) == set()


@slow
def test_the_rewrites_for_tables_and_labels_are_checked():
    computations = [checked(seed, "tokens")[0] for seed in range(3, 60)]
    texts = [each.ir("simplified") for each in computations if not each._is_staged]
    # Rows are written back, perhaps after a branch, and a label is compared with positions.
    for mark in r"scatter\(.*axis=V=\d+, adds=False", r"cond\(", r"iota\(axis=K=":
        assert sum(bool(re.search(mark, text)) for text in texts) >= 3, mark


@slow
@pytest.mark.parametrize(
    ("family", "marks"),
    [
        ("attention", [r"\ntiles\(", r"rows t\d<\w+ in turn", r"keys from", r"parts t0<[^1]"]),
        ("narrow", [r"nibble\(", r"\) // \d+", r"i32 = product", r": bf16 = p"]),
    ],
    ids=["attention", "narrow"],
)
def test_tile_groups_and_narrow_products_are_checked_on_every_instruction_set(family, marks):
    computations = {seed: checked(seed, family)[0] for seed in range(3, 60)}
    programs = {seed: random_program(seed, family) for seed in computations}
    texts = {seed: each.ir("loops") for seed, each in computations.items()}
    for mark in marks:
        assert sum(bool(re.search(mark, text)) for text in texts.values()) >= 3, mark
    used = {programs[n].options["instruction_set"] for n in texts if re.search(marks[0], texts[n])}
    assert used == usable_targets().keys()


def test_the_order_of_results_where_an_infinite_filter_meets_the_padding():
    lines = (
        "v0 = ng.flip(variable(429000, [b], 'float64'), 'b')",
        "v1 = variable(429004, [c, axis(3, 'b')], 'float64')",
        "v2 = ng.conv(v0, v1, 'b', [], strides=2, dilation=2, padding='same_lower')",
        "v3 = ng.top_k(v2, 'c', 10)[1]",
    )
    check(Program({"b": 70, "c": 130}, "wild", lines, ("v3",)))


def test_the_order_of_gradients_where_an_infinite_error_meets_the_padding():
    lines = (
        "v0 = fed(721000, [b, a, d], 'float32')",
        "v1 = fed(721003, [c, a, axis(2, 'd'), axis(5, 'b')], 'float32')",
        "v2 = ng.conv(v0, v1, ['d', 'b'], ['a'], strides=[2, 3], dilation=[1, 2],"
        " padding=['same', (0, 2)])",
        "v3 = constant(721006, [c, v2.axes['b'], v2.axes['d']], 'float32')",
        "v4 = ng.sort(ng.deriv(v2, v1, v3), 'b', True)",
    )
    check(Program({"a": 3, "b": 17, "c": 8, "d": 3}, "wild", lines, ("v4",)))


def test_the_shares_of_a_mean_are_rounded_before_they_are_added():
    lines = ("v0 = fed(865000, [a, b], 'float32')", "v1 = v0 - ng.mean(v0, ['a'])")
    placement = {"v1": {"device_id": ("2", "0"), "parallel": "a"}}
    check(Program({"a": 3, "b": 17}, "smooth", lines, ("v1",), placement=placement))


@pytest.mark.parametrize(
    "format",
    [
        "caffe2",
        "tensorflow",
        "saved",
        *(pytest.param(name, marks=slow) for name in ("onnx", "counted")),
    ],
)
def test_damaged_files_work_or_are_refused(format):
    assert {check_file(seed, format) for seed in range(60)} == {True, False}


@slow
@pytest.mark.parametrize(("seed", "format"), [(5606, "onnx"), (15145, "tensorflow")])
def test_files_that_once_gave_a_bare_error_are_refused(seed, format):
    assert not check_file(seed, format)


@slow
def test_the_generator_uses_every_op():
    programs = [random_program(seed, "deep") for seed in range(700)]
    programs += [random_program(seed, "counted") for seed in range(50)]
    programs += [random_program(seed, "everyday") for seed in range(300)]
    programs += [
        random_program(seed, family)
        for family in ("transforms", "linalg", "host", "narrow")
        for seed in range(100)
    ]
    source = "\n".join(line for program in programs for line in program.lines)
    functions = {name for name in ng.__all__ if inspect.isfunction(getattr(ng, name))}
    ops = {name for name in functions if ".op_graph." in getattr(ng, name).__module__}
    ops |= {record.name for record in RECORDS}
    leaves = {"placeholder", "sparse_placeholder", "variable"}
    others = {"make_axes", "make_axis", "slice_axis", "metadata", "setting", "PrintOp"}
    assert ops - set(re.findall(r"ng\.([\w.]+)", source)) - leaves - others == set()


def fails(program):
    try:
        check(program)
    except Exception as error:
        return isinstance(error, WrongValue)
    return False


def plant(monkeypatch, primitive, rewrite):
    monkeypatch.setattr(simplify, "RULES", (rule(primitive)(rewrite), *simplify.RULES))


def test_a_false_rewrite_is_found_and_shrunk(monkeypatch):
    lines = (
        "v0 = fed(0, [a, b], 'float32')",
        "v1 = ng.maximum(-v0, 0)",
        "v2 = ng.cumsum(v0, 'a')",
        "v3 = v1 + v2",
    )
    program = Program({"a": 8, "b": 3, "c": 1, "d": 8}, "smooth", lines, ("v3", "v2"))
    assert not fails(program)
    plant(monkeypatch, MAXIMUM, lambda op: op.args[0])
    small = shrink(program, fails)
    assert small.lines == lines[:2]
    assert set(small.lengths.values()) == {1}


def test_the_tolerance_follows_the_conditioning(monkeypatch):
    def program(expression):
        return Program({"a": 50}, "smooth", ("x = fed(0, [a], 'f4')", f"y = {expression}"), ("y",))

    # Off by 3e-5, which cancellation against 1000 hides. It would show in a mapped gradient.
    monkeypatch.setattr(checking, "can_map", lambda _: False)
    plant(monkeypatch, TANH, lambda op: (2 * ng.sigmoid(2 * op.args[0]) - 1) * 1.00003)
    assert fails(program("ng.tanh(x)"))
    assert not fails(program("(ng.tanh(x) + 1000) - 1000"))


@slow
@pytest.mark.parametrize(("at_end", "offset"), [(True, 12), (False, -1)])
def test_a_stray_read_is_fatal(at_end, offset):
    code = (
        "import ctypes, numpy as np; from tests.fuzz.guards import Guards;"
        f"x = Guards({at_end}).empty((3,), np.dtype('f4')); assert np.isnan(x).all();"
        f"ctypes.string_at(x.ctypes.data + {offset}, 1)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    assert done.returncode == -signal.SIGSEGV
