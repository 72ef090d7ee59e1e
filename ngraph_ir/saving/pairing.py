"""Which stored array belongs to which tensor, or every reason why they do not fit."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from ngraph_ir.op_graph.errors import GraphError, IncompatibleAxesError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import fits
from ngraph_ir.saving.archive import Member, OpenArchive, given_name
from ngraph_ir.saving.state import held_shape
from ngraph_ir.transformers.base import Transformer

_MAX_LISTED = 10


def pair(
    archive: OpenArchive,
    wanted: Mapping[Op, Sequence[str]],
    optional: Container[Op],
    transformer: Transformer,
) -> dict[Op, Member]:
    """`wanted` has each tensor's paths. Those that share one are told apart by their order.

    The `optional` tensors of a path are left out if the file has too few for them.
    """

    def misfit(tensor: Op, member: Member) -> str | None:
        if set(member.paths).isdisjoint(wanted[tensor]):
            return f"stands in the file where {wanted[tensor][0]!r} does here"
        return _misfit(tensor, member, transformer)

    pairs: dict[Op, Member] = {}
    faults: list[str] = []
    for tensors, members in _namesakes(wanted, archive.members):
        name = wanted[tensors[0]][0]
        if len(members) < len(tensors):
            tensors = [tensor for tensor in tensors if tensor not in optional]
        if len(members) < len(tensors):
            if len(faults) >= _MAX_LISTED:
                faults.append("")  # Only counted, since a hint is a search of every name.
            elif members:
                faults.append(f"{name!r}: {len(tensors) - len(members)} of {len(tensors)} missing")
            else:
                stored = dict.fromkeys(path for each in archive.members for path in each.paths)
                faults.append(f"{name!r} is missing; {did_you_mean(name, stored)}")
        elif len(members) == len(tensors):
            pairs.update(zip(tensors, members, strict=True))
        elif (chosen := _only_choice(tensors, members, misfit)) is not None:
            pairs.update(zip(tensors, chosen, strict=True))
        else:
            faults.append(
                f"{name!r}: the file has {len(members)} tensors of this name, and their axes do "
                f"not tell which {len(tensors)} are meant; give each tensor or layer its own name"
            )
    misfits = [f"{m.key!r} {fault}" for t, m in pairs.items() if (fault := misfit(t, m))]
    if problems := faults + misfits:
        origin = " (a foreign file: Saver did not write it)" if archive.is_plain else ""
        lines = [f"cannot restore from {archive.path!r}{origin}; nothing was changed"]
        lines += problems[:_MAX_LISTED]
        if problems[_MAX_LISTED:]:
            lines.append(f"and {len(problems) - _MAX_LISTED} more")
        raise (GraphError if faults else IncompatibleAxesError)("\n  ".join(lines))
    return pairs


def _namesakes(
    wanted: Mapping[Op, Sequence[str]], members: Sequence[Member]
) -> Iterable[tuple[list[Op], list[Member]]]:
    """The tensors and the members of each path. Paths that lead to one tensor count as one."""
    leaders: dict[str, str] = {}

    def leader(path: str) -> str:
        while leaders.setdefault(path, path) != path:
            leaders[path] = leaders[leaders[path]]
            path = leaders[path]
        return path

    for first, *others in (*wanted.values(), *(member.paths for member in members)):
        for other in others:
            leaders[leader(other)] = leader(first)
    groups: dict[str, tuple[list[Op], list[Member]]] = {}
    for tensor, paths in wanted.items():
        groups.setdefault(leader(paths[0]), ([], []))[0].append(tensor)
    for member in members:
        if group := groups.get(leader(member.paths[0])):
            group[1].append(member)
    return groups.values()


def _only_choice(
    tensors: Sequence[Op], members: Sequence[Member], misfit: Callable[[Op, Member], str | None]
) -> list[Member] | None:
    """The members that fit `tensors` in order, if the earliest such are also the latest."""

    def earliest(tensors: Sequence[Op], members: Sequence[Member]) -> list[Member | None]:
        rest = iter(members)
        return [next((m for m in rest if not misfit(t, m)), None) for t in tensors]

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
