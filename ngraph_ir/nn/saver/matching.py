"""Which member of an .npz file each tensor takes, by the rules of the file's format."""

from __future__ import annotations

from collections.abc import Container, Mapping

from ngraph_ir.nn.saver.selection import Selection
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.places import place_of, stem
from ngraph_ir.saving import optimizer_state
from ngraph_ir.saving.archive import Member, OpenArchive
from ngraph_ir.saving.keys import by_name, named_state
from ngraph_ir.saving.pairing import pair
from ngraph_ir.transformers.base import Transformer


def members_for(
    selection: Selection, archive: OpenArchive, transformer: Transformer
) -> dict[Op, Member]:
    beyond = selection.beyond_the_graph()
    optional = {*beyond, *filter(_may_start_anew, selection.state)}
    state = named_state([*selection.state, *beyond])
    # Format 1 went by the ops' own names, and by the order of first calls.
    former = [*optimizer_state.state_in_format_1(selection.ops), *beyond]
    former.sort(key=lambda op: op._serial)
    if archive.is_plain:
        members = _by_keys(archive, [state, by_name(former)], optional, transformer)
    elif archive.version == 1:
        members = pair(archive, _names_in_format_1(former, archive), optional, transformer)
    else:
        wanted = {op: place_of(op).paths for op in state.values()}
        members = pair(archive, wanted, optional, transformer)
    paired = set(members.values())
    selection.require_nothing_left(archive.path, (m for m in archive.members if m not in paired))
    return members


def _names_in_format_1(tensors: list[Op], archive: OpenArchive) -> dict[Op, list[str]]:
    """Adam's count was named after its first variable, which may have been an imported mask."""
    names = {op: stem(op) for op in tensors}
    stored, taken = [member.paths[0] for member in archive.members], set(names.values())
    counts = set(optimizer_state.added_counts.values())
    lacking = [op for op in tensors if op in counts and names[op] not in stored]
    spare = [name for name in stored if name.endswith("/steps") and name not in taken]
    if len(lacking) == len(spare):
        names.update(zip(lacking, spare, strict=True))
    return {op: [name] for op, name in names.items()}


def _may_start_anew(tensor: Op) -> bool:
    """A float32 copy or a schedule's count, which a file of weights alone does not have."""
    counts = optimizer_state.added_counts
    return tensor in optimizer_state.copies or (tensor in counts and counts[tensor] is None)


def _by_keys(
    archive: OpenArchive,
    numberings: list[Mapping[str, Op]],
    optional: Container[Op],
    transformer: Transformer,
) -> dict[Op, Member]:
    """A file that NumPy wrote may have the keys of either format, and does not say which."""
    readings, errors = [], []
    for state in numberings:
        wanted = {tensor: [key] for key, tensor in state.items()}
        try:
            readings.append(pair(archive, wanted, optional, transformer))
        except GraphError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    for tensor, member in readings[0].items():
        if (other := readings[-1].get(tensor, member)) != member:
            raise GraphError(
                f"cannot restore from {archive.path!r}; nothing was changed\n  Saver did not write "
                f"it, so it does not say whether {tensor._describe()}, is {member.key!r} (in the "
                f"order of making) or {other.key!r} (in the order of first use)\n  hint: give each "
                "layer or tensor its own name and key, or use transformer.set"
            )
    return readings[0]
