"""The table through which the native runtime is told what to run.

It is one block of 64-bit words: a header, the sites, the steps, the slots and the registers.
Each set of lengths gets a copy, which `bind` fills in.
"""

from enum import IntEnum


class Opcode(IntEnum):
    """A step is its opcode, its length in bytes, and these words. A place takes two."""

    LAUNCH = 0  # the offset of a site, the places of the operands
    CHECK = 1  # the places of a flag and of the indices, their count, the axis's length
    JUMP = 2  # step offset, the place of a flag that prevents the jump
    COUNT = 3  # the place of a counter, start
    NEXT = 4  # the place of a counter, step, stop, step offset
    POINT = 5  # slot, the place of the target, the place of a counter, stride
    HOST = 6  # the places of the result and of the arguments of a function in Python


class Header(IntEnum):
    """Slot 0 is the arena, and the arrays of a call follow."""

    # Byte offsets in the table. The sites follow the header.
    STEPS = 0
    SLOTS = 1
    REGISTERS = 2
    STEP_BYTES = 3
    ARRAYS = 4
    # What the loader gives.
    FORMULA = 5  # followed by the word that each of its outputs goes to
    WORKSPACE = 6  # a word with the arena's address
    POOL = 7
    THREADS = 8
    PIECE_CYCLES = 9  # for each thread
    # What `bind` works out. The threads' scratch follows the arena.
    ARENA_BYTES = 10
    SCRATCH_BYTES = 11
    CYCLES = 12
    MOST_CHUNKS = 13
    # While profiling: a table like that of the steps, with each launch's nanoseconds and count,
    TOTALS = 14
    # and rows of (step offset, start, end), after a row that counts them.
    LOG = 15
    MAY_PAUSE = 16
    FIRST_WRITE = 17  # a run pauses before this offset, unless it is that of the end
    PAUSED_AT = 18
    ITEMS_DONE = 19  # of a long launch, which runs piece by piece


class Site(IntEnum):
    """What launches share if they run one kernel, at the same lengths and on the same constants."""

    BYTES = 0
    CHOICES = 1  # the first of a linked list
    POINTS = 2  # of the outer loops; with none, nothing runs
    REPEATS = 3  # how many launches a call makes of it
    # What `bind` works out. The last three are of one piece.
    KERNEL = 4
    PACKED = 5
    ITEMS = 6
    PIECE_ITEMS = 7
    CHUNKS = 8
    CYCLES = 9
    # The kernel's free lengths begin here.
    LENGTHS = 10


class Choice(IntEnum):
    """A variant of a site's kernel. Its formula's outputs are a `Measure`, and then its guards."""

    NEXT = 0
    KERNEL = 1
    PACKED = 2
    FORMULA = 3  # begins here


class Measure(IntEnum):
    ITEMS = 0
    CYCLES = 1
    SCRATCH_BYTES = 2
    GRAIN = 3


class PoolField(IntEnum):
    """Byte offsets in a pool's memory. What different threads write is on different lines."""

    THREADS = 0
    STARTED = 8
    STOPPED = 16
    BUSY = 128
    PIECE = 256
    DONE = 384
    SLEEPERS = 512
    MUTEX = 640
    CONDITION = 768
    CLAIMS = 896


# The functions that Python calls, in a kernel's code and in the runtime's.
KERNEL, EXPORTS = "kernel", ("bind", "run_arrays", "resume", "work")
CLAIM_BYTES = 128
# The space of a word of zeros, which stands in for a flag or a counter that a step does without.
ZEROS = "zeros"
# What a run gives, if not the offset of a failed check or of a host call. It pauses for Python to
# handle signals.
FINISHED, PAUSED = -1, -2
# What `bind` gives, if not the count of sites that lack a variant.
TOO_LARGE = -1
# The most that the formula of a variant may need.
VARIANT_REGISTERS = 512
MAX_EVENTS = 100_000
# What it takes to read a step.
STEP_CYCLES = 100
