"""`ng.metadata`, and the two public passes on a user's own graph."""

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.op_graph import comm_nodes
from ngraph_ir.transformers.passes import CommunicationPass, DeviceAssignPass

from .support import group, make


class Register(list):
    register_transformer = list.append


def run_passes(*ops):
    sends = ng.OrderedSet()
    DeviceAssignPass(Register(), "cpu", "0").do_pass(ops)
    CommunicationPass(sends).do_pass(ops)
    return sends


def test_the_innermost_tag_wins_and_a_block_ends_with_its_tags():
    with pytest.raises(KeyError), ng.metadata(device_id="1", note="outer"):
        with ng.metadata(device_id="2"):
            inner, own = ng.placeholder(()) + 1, ng.constant(1, metadata={"device_id": "3"})
        outer = -inner
        raise KeyError
    assert inner.metadata == inner.args[0].metadata == {"device_id": "2", "note": "outer"}
    assert (own.metadata["device_id"], outer.metadata["device_id"]) == ("3", "1")
    assert (-outer).metadata == {}


def test_ops_in_a_block_keep_their_own_source_lines():
    with ng.metadata(device_id="1"):
        first = ng.placeholder(())
        second = first + 1
    assert second._line.number == first._line.number + 1


def test_gradient_ops_inherit_the_placement_of_their_forward_op():
    x = ng.placeholder(())
    with ng.metadata(device_id="1"):
        y = ng.sin(x)
    with ng.metadata(device_id="2"):
        gradient = ng.deriv(y, x)
    (cosine,) = [op for op in ng.Op.ordered_ops(gradient) if op._primitive.label == "cos"]
    assert cosine.metadata["device_id"] == "1"


def test_device_assignment_fills_in_unwraps_and_registers():
    single = ng.placeholder((), metadata={"device_id": ("1",)})
    several = ng.placeholder((), metadata={"device": "gpu", "device_id": ("0", "2")})
    total, registered = single + several, Register()
    DeviceAssignPass(registered, "cpu", "0").do_pass(ops=[total])
    assert single.metadata == {"device": "cpu", "device_id": "1", "transformer": "cpu1"}
    assert several.metadata["transformer"] == ["gpu0", "gpu2"]
    assert total.metadata == {"device": "cpu", "device_id": "0", "transformer": "cpu0"}
    assert registered == ["cpu1", "gpu0", "gpu2", "cpu0"]


@pytest.mark.parametrize(
    ("source", "target", "parallel", "kind"),
    [
        ("1", "2", "A", ""),
        ("0", ("1", "2"), "A", "Scatter"),
        ("0", ("1", "2"), "B", "Broadcast"),
        ("0", ("1", "2"), None, "Broadcast"),
        (("1", "2"), "0", "A", "Gather"),
        (("1", "2"), ("0", "3"), "A", "Gather"),
    ],
)
def test_one_pair_of_nodes_serves_all_the_users_of_a_value(source, target, parallel, kind):
    with ng.metadata(device_id=source, parallel=parallel):
        x = ng.placeholder({"A": 4})
    with ng.metadata(device_id=target, parallel=parallel):
        first, second = ng.sin(x), ng.cos(x)
    (send,) = run_passes(first, second)
    (receive,) = first.args
    assert second.args == (receive,)
    assert type(receive) is getattr(comm_nodes, f"CPUMlsl{kind}RecvOp")
    assert type(send) is getattr(comm_nodes, f"CPUMlsl{kind}SendOp")
    assert isinstance(receive, comm_nodes.RecvOp) and isinstance(send, comm_nodes.SendOp)
    assert (receive.send_node(), send.args, receive.axes) == (send, (x,), x.axes)
    assert send.metadata["transformer"] == x.metadata["transformer"]
    assert receive.metadata["transformer"] == first.metadata["transformer"]
    assert not run_passes(first, second)


def test_constants_and_neighbours_are_not_sent():
    two = ng.constant(2)
    with ng.metadata(device_id="1"):
        x = ng.placeholder(())
        y = x * two
    assert not run_passes(y)
    assert y.args == (x, two)


def test_communication_needs_assigned_devices():
    with pytest.raises(ng.DeviceError, match="run a DeviceAssignPass first"):
        CommunicationPass(ng.OrderedSet()).do_pass([ng.placeholder(())])


@pytest.mark.parametrize("options", [{"name": "numpy"}, {"device": "numpy"}, {}])
def test_a_rewritten_graph_runs_writes_and_differentiates(options):
    w = ng.variable((), initial_value=3)
    with ng.metadata(device_id="1"):
        before, after = w * w, w * 1
        order = ng.sequential([before, ng.assign(w, before), after])
    assert run_passes(order)
    assert make(**options).computation([before, order])() == (9, 9)
    assert make(**options).computation(ng.deriv(before, w))() == 6


def test_hetr_runs_the_public_passes_on_a_copy_of_the_graph(monkeypatch):
    ran = []
    for kind in DeviceAssignPass, CommunicationPass:

        def spy(self, ops, do_pass=kind.do_pass):
            do_pass(self, ops)
            ran.append((self, ng.Op.ordered_ops(ops)))

        monkeypatch.setattr(kind, "do_pass", spy)
    x = ng.placeholder({"A": 4}, metadata={"device_id": "0"})
    with group(2, "A"):
        y = -x
    tags, transformer = dict(y.metadata), make()
    np.testing.assert_array_equal(transformer.computation(y, x)(np.ones(4)), -np.ones(4))
    (assigning, _), (communicating, ops) = ran
    assert (type(assigning), assigning.hetr) == (DeviceAssignPass, transformer)
    assert transformer.transformers == {"cpu0", "cpu1"}
    kinds = [type(op).__name__ for op in communicating.send_nodes]
    assert kinds == ["CPUMlslScatterSendOp", "CPUMlslGatherSendOp"]
    assert y not in ops and (y.args, y.metadata) == ((x,), tags)
