"""The verifier accepts well-formed kernels and plans, and names the fault in others."""

from dataclasses import replace

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64
from ngraph_ir.transformers.loops import planner
from ngraph_ir.transformers.loops.instructions import (
    AddTo,
    Apply,
    Cast,
    Const,
    Hold,
    Load,
    Product,
    Reduce,
    Store,
)
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.plan import Jump, Label, Place
from ngraph_ir.transformers.loops.statements import Kind
from ngraph_ir.transformers.loops.text import kernel_text
from ngraph_ir.transformers.loops.verify import verify_kernel, verify_plan
from ngraph_ir.transformers.machine import TYPICAL_CPU
from ngraph_ir.transformers.passes.purify import purify
from ngraph_ir.transformers.passes.simplify import simplify
from ngraph_ir.transformers.passes.verify import MalformedIRError

LOAD = Load(FLOAT32, (), (5, 1), operand=0)
STORE = Store(FLOAT32, (3,), (1, 0), operand=1)
STEPS = (
    LOAD,
    Const(FLOAT32, "2.0"),
    Apply(FLOAT32, (0, 1), "multiply"),
    Reduce(FLOAT32, (2,), "add"),
)
ROW_SUMS = Kernel(Kind.MAP, (3,), (5,), (*STEPS, STORE), ((3,), (4,)))


def with_instruction(number, instruction):
    instructions = list(ROW_SUMS.instructions)
    instructions[number] = instruction
    return ROW_SUMS._replace(instructions=tuple(instructions))


def plan_of_a_sum(length, machine=TYPICAL_CPU):
    x = ng.placeholder({"a": length})
    key = ng.persistent_tensor((), np.uint64)
    return planner.make_plan(simplify(purify([ng.sum(x)], [x], lambda: key).graph), machine)


def test_a_well_formed_kernel_passes_and_prints():
    verify_kernel(ROW_SUMS, operands=2)
    assert kernel_text(ROW_SUMS).splitlines() == [
        "parallel i0<3:",
        "  sweep i1<5:",
        "    v0: f32 = p0[5*i0 + i1]",
        "    v1: f32 = 2.0",
        "    v2: f32 = multiply(v0, v1)",
        "    v3: f32 = reduce(v2, add)",
        "  sweep i1<5:",
        "    p1[i0] = v3",
    ]


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (with_instruction(2, Apply(FLOAT32, (0, 2), "add")), "not defined before"),
        (with_instruction(2, Apply(FLOAT32, (0, -1), "add")), "not defined before"),
        (with_instruction(1, Const(FLOAT64, "2.0")), "v2 .* dtypes"),
        (with_instruction(2, Cast(FLOAT64, (0,))), "v3 .* dtypes"),
        (with_instruction(4, replace(STORE, dtype=FLOAT64)), "v4 .* dtypes"),
        (with_instruction(2, replace(LOAD, args=(1,), scales=(1,))), "v2 .* dtypes"),
        (with_instruction(1, replace(LOAD, dtype=FLOAT64)), "as float32 and as float64"),
        (with_instruction(0, replace(LOAD, strides=(1,))), "one stride for each"),
        (with_instruction(0, replace(LOAD, operand=2)), "there are 2 operands"),
        (with_instruction(2, Product(FLOAT32, (1, 1))), "at least one load"),
        (ROW_SUMS._replace(kind=Kind.CONTRACT), "0 Product"),
        (ROW_SUMS._replace(sweeps=((3,),)), "its effects are"),
        (ROW_SUMS._replace(sweeps=((2, 3), (4,))), "its effects are"),
        (ROW_SUMS._replace(inner=(-5,)), "negative"),
    ],
)
def test_a_malformed_kernel_is_rejected(kernel, fault):
    with pytest.raises(MalformedIRError, match=fault):
        verify_kernel(kernel, operands=2)


def test_a_malformed_plan_is_rejected():
    plan, label = plan_of_a_sum(50_000), Label()
    verify_plan(replace(plan, steps=[Jump(label), *plan.steps, label]))
    first = plan.steps[0]
    for changes, fault in [
        ({"steps": [Jump(label)]}, "label stands 0 times"),
        ({"steps": [label, Jump(label), label]}, "label stands 2 times"),
        ({"steps": [Jump(label, Place("pointer", 0)), label]}, "no block for pointer0"),
        ({"steps": [first._replace(operands=[Place("argument", 1)] * 2)]}, "argument1"),
        ({"arena_bytes": 4}, "within the arena"),
    ]:
        with pytest.raises(MalformedIRError, match=fault):
            verify_plan(replace(plan, **changes))


def test_each_plan_is_verified(monkeypatch):
    build = planner.build_kernel

    def without_sweeps(*args):
        kernel, operands = build(*args)
        return kernel._replace(sweeps=()), operands

    monkeypatch.setattr(planner, "build_kernel", without_sweeps)
    with pytest.raises(MalformedIRError, match="its effects are"):
        plan_of_a_sum(10)


def test_instructions_of_different_classes_differ():
    assert Cast(FLOAT32, (0,)) != Hold(FLOAT32, (0,))
    assert AddTo(FLOAT32, (3,), (1, 0), operand=1) != STORE


def test_the_machine_decides_how_a_sum_is_cut():
    def parts(machine):
        return plan_of_a_sum(50_000, machine).launches()[0].kernel.outer

    assert parts(TYPICAL_CPU) == (12,)
    assert parts(replace(TYPICAL_CPU, part_terms=1000)) == (50,)
    assert parts(replace(TYPICAL_CPU, parallel_results=1)) == ()
