"""Which stored array belongs to which tensor, or every reason why they do not fit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ngraph_ir.op_graph.errors import GraphError, IncompatibleAxesError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import fits
from ngraph_ir.saving.archive import Member, OpenArchive, given_name
from ngraph_ir.saving.state import held_shape, stem
from ngraph_ir.transformers.base import Transformer

_MAX_LISTED = 10


def pair(
    archive: OpenArchive, state: Mapping[str, Op], transformer: Transformer
) -> dict[Op, Member]:
    """Tensors that share a name are told apart by the order in which they were made."""
    stored: defaultdict[str, list[Member]] = defaultdict(list)
    for member in archive.members:
        stored[member.stem].append(member)
    wanted: defaultdict[str, list[Op]] = defaultdict(list)
    for name, tensor in state.items():
        wanted[name if archive.is_plain else stem(tensor)].append(tensor)

    pairs: dict[Op, Member] = {}
    faults: list[str] = []
    for name, tensors in wanted.items():
        members = stored.get(name, [])
        if len(members) < len(tensors):
            if len(faults) >= _MAX_LISTED:
                faults.append("")  # Only counted, since a hint is a search of every name.
            elif members:
                faults.append(f"{name!r}: {len(tensors) - len(members)} of {len(tensors)} missing")
            else:
                faults.append(f"{name!r} is missing; {did_you_mean(name, stored)}")
        elif len(members) == len(tensors):
            pairs.update(zip(tensors, members, strict=True))
        elif (chosen := _only_choice(tensors, members, transformer)) is not None:
            pairs.update(zip(tensors, chosen, strict=True))
        else:
            faults.append(
                f"{name!r}: the file has {len(members)} tensors of this name, and their axes do "
                f"not tell which {len(tensors)} are meant; give each tensor or layer its own name"
            )
    misfits = [
        f"{member.key!r} {misfit}"
        for tensor, member in pairs.items()
        if (misfit := _misfit(tensor, member, transformer))
    ]
    if problems := faults + misfits:
        origin = " (a foreign file: Saver did not write it)" if archive.is_plain else ""
        lines = [f"cannot restore from {archive.path!r}{origin}; nothing was changed"]
        lines += problems[:_MAX_LISTED]
        if problems[_MAX_LISTED:]:
            lines.append(f"and {len(problems) - _MAX_LISTED} more")
        raise (GraphError if faults else IncompatibleAxesError)("\n  ".join(lines))
    return pairs


def _only_choice(
    tensors: Sequence[Op], members: Sequence[Member], transformer: Transformer
) -> list[Member] | None:
    """The members that fit `tensors` in order, if the earliest such are also the latest."""

    def earliest(tensors: Sequence[Op], members: Sequence[Member]) -> list[Member | None]:
        rest = iter(members)
        return [next((m for m in rest if not _misfit(t, m, transformer)), None) for t in tensors]

    first, last = earliest(tensors, members), earliest(tensors[::-1], members[::-1])[::-1]
    return [member for member in first if member] if None not in first and first == last else None


def _misfit(tensor: Op, member: Member, transformer: Transformer) -> str | None:
    held = held_shape(transformer, tensor)
    names = zip(member.axes, map(given_name, tensor.axes), strict=False)
    if (
        member.dtype == tensor.dtype
        and (fits(member.shape, tensor.axes) if held is None else member.shape == held)
        and all(None in pair or pair[0] == pair[1] for pair in names)
    ):
        return None
    axes = zip(member.axes, member.shape, strict=True)
    text = ", ".join(f"{name}={length}" if name else str(length) for name, length in axes)
    holding = "" if held in (None, tensor.axes.lengths) else f", held with the shape {held}"
    return f"is {member.dtype.name}[{text}] in the file, but here {tensor._describe()}{holding}"
