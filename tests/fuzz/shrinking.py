"""Cuts a failing program down to a small one that fails in the same way."""

import re
from dataclasses import replace

_NAME = re.compile(r"\bv\d+\b")
_ASSIGNMENT = re.compile(r"( *v\d+ = )(.*)")


def shrink(program, fails):
    """`fails(program)` must be false for a program that cannot be built."""
    while smaller := next(filter(fails, _candidates(program)), None):
        program = smaller
    return program


def _candidates(program):
    """Each has fewer results, lines, operands, calls or options, or a shorter axis."""
    lines, results = program.lines, program.results
    if len(results) > 1:
        for number in range(len(results)):
            yield _pruned(replace(program, results=results[:number] + results[number + 1 :]))
    for line in lines:
        if line.startswith("v"):
            earlier = _pruned(replace(program, results=(line.split()[0],)))
            if len(earlier.lines) < len(lines):
                yield earlier
    for number, line in enumerate(lines):
        if (match := _ASSIGNMENT.fullmatch(line)) and not _NAME.fullmatch(match[2]):
            for operand in dict.fromkeys(_NAME.findall(match[2])):
                skipping = (*lines[:number], match[1] + operand, *lines[number + 1 :])
                yield _pruned(replace(program, lines=skipping))
    for number, lengths in enumerate(later := program.later):
        yield replace(program, lengths=lengths, later=())
        yield replace(program, later=later[:number] + later[number + 1 :])
    for name in program.free:
        yield replace(program, free=program.free.replace(name, ""))
    for name in program.placement:
        yield replace(program, placement={k: v for k, v in program.placement.items() if k != name})
    for option in program.options:
        yield replace(program, options={k: v for k, v in program.options.items() if k != option})
    for names in ("ad", "b", "c"):
        length = program.lengths[names[0]]
        for shorter in sorted({1, 2, 3, length // 2, length * 7 // 8}):
            if 0 < shorter < length:
                yield replace(program, lengths=program.lengths | dict.fromkeys(names, shorter))


def _pruned(program):
    """Without the statements whose names nothing uses."""
    lines = list(program.lines)
    for start in reversed(range(len(lines))):
        line = lines[start]
        if line.lstrip().startswith("return"):
            continue
        end, indent = start + 1, " " * (len(line) - len(line.lstrip()) + 1)
        while end < len(lines) and lines[end].startswith(indent):
            end += 1
        if _NAME.search(line)[0] not in [*_NAME.findall("\n".join(lines[end:])), *program.results]:
            del lines[start:end]
    defined = [line.split()[0] for line in lines]
    placement = {name: tags for name, tags in program.placement.items() if name in defined}
    return replace(program, lines=tuple(lines), placement=placement)
