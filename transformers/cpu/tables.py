"""The tables through which Python tells the native runtime what to run."""

from enum import IntEnum


class Opcode(IntEnum):
    """A step is its opcode, its length in bytes, and these words. A place takes two."""

    LAUNCH = 0  # kernel, first item, items, chunks, estimated cycles, the places of the operands
    CHECK = 1  # the place of a flag; if that is set, the run ends and gives the step's offset
    JUMP = 2  # step offset, the place of a flag that prevents the jump
    COUNT = 3  # the place of a counter, start
    NEXT = 4  # the place of a counter, step, stop, step offset
    POINT = 5  # slot, the place of the target, the place of a counter, stride


class Header(IntEnum):
    """The words that describe a program. Slot 0 is the arena, and the arrays of a call follow."""

    STEPS = 0
    STEP_BYTES = 1
    SLOTS = 2
    ARRAYS = 3
    WORKSPACE = 4  # a word with the arena's address
    SCRATCH_OFFSET = 5
    SCRATCH_BYTES = 6
    POOL = 7
    # While profiling: a table like that of the steps, with each launch's nanoseconds and count,
    TOTALS = 8
    # and rows of (step offset, start, end), after a row that counts them.
    LOG = 9
    MAY_PAUSE = 10
    FIRST_WRITE = 11  # a run pauses before this offset, unless it is that of the end
    PAUSED_AT = 12


# The words of a launch.
KERNEL, FIRST, ITEMS, CHUNKS, CYCLES, OPERANDS = range(2, 8)
# What a run gives, if not the offset of a failed check. It pauses for Python to handle signals.
FINISHED, PAUSED = -1, -2
MAX_EVENTS = 100_000
