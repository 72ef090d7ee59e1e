"""The records of 64-bit words that an exported model's C functions work on."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple, TypeAlias

# No C library on Linux needs more for a mutex.
_MUTEX_WORDS = 8
ERROR_BYTES = 1024


class Status(IntEnum):
    """What the C functions give."""

    OK = 0
    BAD_ARGUMENT = 1
    BAD_PROCESSOR = 2
    BAD_WEIGHTS = 3
    BAD_LENGTHS = 4
    BAD_VALUE = 5
    NO_RESOURCES = 6


class ModelField(IntEnum):
    """The beginning of the image, whose addresses are counted from one of the first three."""

    IMAGE = 0
    WEIGHTS = 1
    STATE = 2
    POOL = 3
    THREADS = 4
    HANDLES = 5
    STARTED = 6  # how many of the pool's threads are running
    IDLE_CALLERS = 7  # the first of a linked list
    PROGRAMS = 8  # likewise
    MUTEX = 9
    WORDS = MUTEX + _MUTEX_WORDS


class Address(NamedTuple):
    """So many bytes from where the model's field `base` points."""

    base: ModelField
    offset: int


class Code(NamedTuple):
    """The address of a kernel."""

    symbol: str


# A string stands for the address of that text.
Word: TypeAlias = int | str | Address | Code


class ProgramField(IntEnum):
    NEXT = 0
    GUARDS = 1  # a formula
    CONDITIONS = 2  # a text for each guard
    SIZES = 3  # a formula of the bytes and the lengths of each input and output
    RANKS = 4
    TABLE = 5
    TABLE_BYTES = 6
    CHECKS = 7  # the first of a linked list


class CheckField(IntEnum):
    """What to say when an index check or an assertion fails."""

    NEXT = 0
    STEP = 1  # its offset
    INDEX_TYPE = 2  # a position in the model's list of those, or -1 for an assertion
    WRAPS = 3
    SUBJECT = 4  # the text of the axis's name, or of the assertion
    SOURCE = 5


class CallerField(IntEnum):
    """The memory of one call in progress."""

    NEXT = 0
    ARENA = 1
    ARENA_BYTES = 2
    VERDICT = 3  # where the results of assertions go
    TABLE = 4  # begins here


class ShapeField(IntEnum):
    """As the header declares it."""

    BYTES = 0
    RANK = 1
    LENGTHS = 2  # begin here


class BufferField(IntEnum):
    """As the header declares it."""

    DATA = 0
    BYTES = 1
