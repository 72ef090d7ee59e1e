"""The last step of a diagram: titles for kernels, and no group around a single box."""

from __future__ import annotations

from itertools import takewhile

from ngraph_ir.viewing.diagram import Box

_OPS_IN_LABEL = 4
# They say little about what a kernel does.
_UNLABELLED = {"broadcast", "constant", "merge", "mosaic", "relabel", "slice", "split", "strided"}


def tidy(box: Box) -> None:
    for key, child in list(box.children.items()):
        tidy(child)
        inside = list(child.children.values())
        if child.kind == "scope" and not inside:
            del box.children[key]
        elif child.kind == "scope" and len(inside) == 1 and not child.name:
            box.children[key] = _in_place_of(child, inside[0])
        elif child.kind == "kernel" and len(inside) == 1:
            box.children[key] = only = inside[0]
            only.kind, only.kernels = "kernel", child.kernels
        elif child.kind == "kernel":
            _title(child, inside)


def _in_place_of(scope: Box, only: Box) -> Box:
    if only.kind == "scope" and not only.name:
        only.label = f"{scope.label}/{only.label}"
    elif only.node or only.kind in ("kernel", "scope") or not only.name:
        only.name = "/".join(filter(None, [scope.label, only.name]))
    return only


def _title(kernel: Box, inside: list[Box]) -> None:
    """The name of its costliest node, and then the kinds of its ops, that node's first."""
    computed = {title for each in kernel.kernels for title in each.computes}
    costliest = next((node for node in inside if node.origin == kernel.origin), inside[-1])
    if costliest.node:
        kernel.name, kernel.node = costliest.name, costliest.node
        for node in inside:
            node.name = _relative(node.node, costliest.node) or node.name
        inside = [node for node in inside if node.origin in computed]
    inside = sorted(inside, key=lambda node: node.origin != kernel.origin)
    labels = list(dict.fromkeys(node.label.partition("(")[0].strip() for node in inside))
    labels = [label for label in labels if label not in _UNLABELLED] or labels
    kernel.label = ", ".join([*labels[:_OPS_IN_LABEL], "…"][: len(labels)])


def _relative(path: str, beside: str) -> str:
    """Without the scopes that both are in."""
    parts = path.split("/")
    pairs = zip(parts[:-1], beside.split("/")[:-1], strict=False)
    return "/".join(parts[len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))) :])
