"""Links one of the compiler's ELF objects into this process, in much less time than LLVM loads."""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ngraph_ir.pages import Pages

_X86_64, _AARCH64 = 62, 183
_SYMBOL_TABLE, _RELOCATIONS, _IS_LOADED = 2, 4, 2
# A library may lie further away than a call reaches, so calls jump through the word that follows:
# `jmp *2(%rip)`, or `ldr x16, 8; br x16`.
_STUBS = {_X86_64: bytes.fromhex("ff2502000000cccc"), _AARCH64: bytes.fromhex("5000005800021fd6")}
_STUB_BYTES = 16

_X86_64_PC32, _X86_64_PLT32 = 2, 4
_AARCH64_PREL32, _AARCH64_ADR_PREL_PG_HI21, _AARCH64_JUMP26, _AARCH64_CALL26 = 261, 275, 282, 283
# ADD_ABS_LO12_NC and the five LDST_ABS_LO12_NC, with the low bits that each leaves out.
_AARCH64_LO12 = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    def content(self, code: bytes) -> bytes:
        return code[self.offset : self.offset + self.size]


class Library:
    """Loaded code, which is freed with this object. It has no data that it could write."""

    def __init__(self, code: bytes, symbols: Sequence[str]) -> None:
        machine, start, count = struct.unpack_from("<18xH20xQ12xH", code)
        headers = struct.iter_unpack("<IIQQQQIIQQ", code[start : start + 64 * count])
        sections = list(map(_Section._make, headers))
        image, starts = bytearray(), {}
        for number, section in enumerate(sections):
            if section.flags & _IS_LOADED:
                image += bytes(-len(image) % max(section.alignment, 1))
                starts[number] = len(image)
                image += section.content(code)

        (table,) = (section for section in sections if section.kind == _SYMBOL_TABLE)
        names, offsets, named = sections[table.link].content(code), [], {}
        for at, home, value in struct.iter_unpack("<I2xHQ8x", table.content(code)):
            name = names[at : names.index(0, at)].decode()
            if name and not home:
                image += bytes(-len(image) % _STUB_BYTES)
                value = len(image)
                image += _STUBS[machine] + struct.pack("<Q", _c_function(name))
            offsets.append(starts.get(home, 0) + value)
            named[name] = offsets[-1]

        # The image begins on a page, and so its offsets serve as well as its addresses.
        for section in sections:
            if section.kind == _RELOCATIONS and section.info in starts:
                for at, kind, symbol, addend in struct.iter_unpack("<QIIq", section.content(code)):
                    _relocate(image, kind, starts[section.info] + at, offsets[symbol] + addend)
        self._pages = Pages.holding(bytes(image), mmap.PROT_READ | mmap.PROT_EXEC)
        self.addresses = [self._pages.address + named[symbol] for symbol in symbols]


def _relocate(image: bytearray, kind: int, place: int, target: int) -> None:
    if kind in (_X86_64_PC32, _X86_64_PLT32, _AARCH64_PREL32):
        struct.pack_into("<i", image, place, target - place)
        return
    if kind in (_AARCH64_JUMP26, _AARCH64_CALL26):
        bits = (target - place) >> 2 & 0x3FFFFFF
    elif kind == _AARCH64_ADR_PREL_PG_HI21:
        pages = (target >> 12) - (place >> 12)
        bits = (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    else:
        bits = (target & 0xFFF) >> _AARCH64_LO12[kind] << 10
    struct.pack_into("<I", image, place, struct.unpack_from("<I", image, place)[0] | bits)


@cache
def _c_function(name: str) -> int:
    """Python itself is linked with the C library, its maths and its threads."""
    return ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value or 0
