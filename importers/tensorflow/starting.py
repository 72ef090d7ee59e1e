"""Works out what variables hold once a model has loaded: its initializers, then its main op."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ngraph_ir.importers.net import Net
from ngraph_ir.importers.nodes import NetNode, nested_nodes
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.importers.tensorflow import state
from ngraph_ir.importers.tensorflow.graph import Ref
from ngraph_ir.importers.tensorflow.variables import Variables
from ngraph_ir.importers.translation import needed_nodes, producers
from ngraph_ir.transformers.registry import make_transformer_factory

_NO_SOURCE = "no checkpoint holds it, and no initializer can give it one\n  hint: pass checkpoint="


def start(net: Net, stored: Variables, main: Sequence[str], runs_initializers: bool) -> None:
    """Gives each variable its value, or makes it an error to use.

    `main` has the tokens of the main op's writes, and then its own result, which runs its
    assertions. If the caller `runs_initializers`, a variable whose initializer needs a feed
    stays usable.
    """
    made_by = producers(net.nodes)
    lost = {str(Ref(name)): why for name, why in stored.lost.items()}
    unset = {str(Ref(name)): ref for name, ref in stored.unset.items()}
    sources = {
        name: str(ref)
        for name, ref in unset.items()
        if ref is not None and name not in lost and not _obstacles(net, made_by, str(ref))
    }
    if sources:
        values = _on_numpy(net, sources.values())()
        for name, source in sources.items():
            net.weights[name].value = values[source]
    if not runs_initializers:
        lost = dict.fromkeys(unset.keys() - sources.keys(), _NO_SOURCE) | lost
        _warn_if_drawn(net, made_by, sources)
    _run_main_op(net, made_by, [token for token in main if token in made_by], lost)
    net.weights = {name: each for name, each in net.weights.items() if name not in lost}
    refusals = [NetNode("_Unset", n[:-2], [], [n], {"reason": why}) for n, why in lost.items()]
    net.nodes = [*net.nodes, *refusals]


def _on_numpy(net: Net, outputs: Iterable[str]) -> OpenedModel:
    """It takes the names that the nodes use."""
    return OpenedModel(
        replace(net, resolve=str), outputs=outputs, transformer=make_transformer_factory("numpy")()
    )


def _obstacles(net: Net, made_by: Mapping[str, NetNode], tensor: str) -> list[str]:
    """The inputs and the unsupported ops that keep a tensor from being computed now."""
    needed = needed_nodes([tensor], made_by, {})
    leaves = {tensor, *(each for node in needed for each in node.needs)} - made_by.keys()
    return [*net.operators.unsupported(needed), *sorted(leaves - net.weights.keys())]


def _warn_if_drawn(net: Net, made_by: Mapping[str, NetNode], sources: Mapping[str, str]) -> None:
    used = {each for node in needed_nodes(net.outputs, made_by, {}) for each in node.needs}
    drawing = needed_nodes([sources[name] for name in used & sources.keys()], made_by, {})
    if any("Normal" in n.op_type or "Random" in n.op_type for n in nested_nodes(drawing)):
        warnings.warn(
            "the file has no trained values for some variables, so they start at random; "
            "pass checkpoint= to restore them",
            stacklevel=7,
        )


def _run_main_op(
    net: Net, made_by: Mapping[str, NetNode], tokens: Sequence[str], lost: dict[str, str]
) -> None:
    """`lost` gains the variables that it cannot set, and loses those that it does."""
    runnable: list[str] = []
    written: set[str] = set()
    failed: dict[str, str] = {}
    for token in tokens:
        is_last = token == tokens[-1]
        if made_by[token].op_type == "NoOp" and not is_last:
            continue
        needed = list(nested_nodes(needed_nodes([token], made_by, {})))
        own = [node for node in nested_nodes([made_by[token]]) if _is_write(node)]
        targets = {node.inputs[0] for node in own} & net.weights.keys()
        read = {name for node in needed for name in node.inputs[_is_overwrite(node) :]}
        valueless = read & (lost.keys() - written | failed.keys())
        if obstacles := _obstacles(net, made_by, token) + sorted(valueless):
            why = f"the SavedModel's main op sets it, and cannot be run, as it needs {obstacles[0]}"
            failed |= dict.fromkeys(targets, why)
        elif targets or is_last:
            runnable.append(token)
            written |= targets
    if runnable:
        model = _on_numpy(net, [])
        model.transformer.computation(model.tensors(runnable))()
        for name in written:
            net.weights[name].value = model.transformer.get(model.tensor(name))
            lost.pop(name, None)
    lost |= failed


def _is_write(node: NetNode) -> bool:
    return bool(node.inputs) and state.is_write_op(node.op_type.split()[0])


def _is_overwrite(node: NetNode) -> bool:
    return node.op_type in ("Assign", "AssignVariableOp")
