"""Maps the file of weights and checks all of it, in LLVM IR."""

from __future__ import annotations

from ngraph_ir.native_export.c_calls import (
    Argument,
    c_int,
    call,
    call_variadic,
    fail_if,
    null,
    pointer_at,
    put,
    succeed,
)
from ngraph_ir.native_export.records import ModelField, Status
from ngraph_ir.native_export.weights import FORMAT, MAGIC, MIXING_FACTOR, MIXING_SHIFT, Field, Seal
from ngraph_ir.op_graph.dtypes import INT32, INT64, UINT64
from ngraph_ir.transformers.cpu.builder import Module
from ngraph_ir.transformers.cpu.sharing import define
from ngraph_ir.transformers.cpu.values import POINTER, Value

# Linux's, which are the same on x86-64 and aarch64. A named pipe must not make `open` wait.
_O_CLOEXEC, _O_NONBLOCK, _SEEK_END = 0o2000000, 0o4000, 2
_PROT_READ, _MAP_PRIVATE, _MAP_POPULATE, _MAP_FAILED = 1, 2, 0x8000, -1
_HEADER_BYTES = 8 * len(Field)


def define_weights_check(module: Module, seal: Seal) -> None:
    """Adds `load_weights(model, path, error)`."""
    _map_weights(module, seal)
    fn = define(module, "load_weights", POINTER, POINTER, POINTER)
    model, path, error = fn.args
    file = call_variadic(fn, "open", 2, path, c_int(fn, _O_CLOEXEC | _O_NONBLOCK))
    fail_if(file < 0, error, Status.BAD_WEIGHTS, "cannot open %s: %m", path)
    status = call(fn, "map_weights", INT32, model, file, path, error)
    call(fn, "close", INT32, file)
    with fn.when(status.differs(Status.OK)):
        fn.leave(status)
    is_whole = _checksum(pointer_at(model, ModelField.WEIGHTS), seal).equals(seal.checksum)
    fail_if(~is_whole, error, Status.BAD_WEIGHTS, "%s is damaged: its checksum is wrong", path)
    succeed(fn)


def _map_weights(module: Module, seal: Seal) -> None:
    fn = define(module, "map_weights", POINTER, INT32, POINTER, POINTER)
    model, file, path, error = fn.args

    def refuse(condition: Value, form: str, *arguments: Argument) -> None:
        fail_if(condition, error, Status.BAD_WEIGHTS, form, path, *arguments)

    # A file that ends within the magic number is cut short, and one that differs from it foreign.
    header = fn.stack_slot(_HEADER_BYTES)
    put(header, Field.MAGIC, MAGIC)
    count = call(fn, "pread", INT64, file, header, _HEADER_BYTES, 0)
    refuse(count < 0, "cannot read %s: %m")
    magic, version, nbytes, checksum = (fn.word(header, field, UINT64) for field in Field)
    refuse(magic.differs(MAGIC), "%s is not a file of ngraph_ir's weights")
    cut = "%s is cut short: it has %lld of %lld bytes"
    refuse(count < _HEADER_BYTES, cut, count, seal.nbytes)
    newer = "%s has the newer format %llu, and this model reads format %lld"
    refuse(version > FORMAT, newer, version, FORMAT)
    refuse(version.differs(FORMAT), "%s is damaged: there is no format 0")
    is_foreign = nbytes.differs(seal.nbytes) | checksum.differs(seal.checksum)
    refuse(is_foreign, "%s belongs to another export, or its header is damaged")
    size = call(fn, "lseek", INT64, file, 0, c_int(fn, _SEEK_END))
    refuse(size < 0, "cannot read %s: %m")
    refuse(size < seal.nbytes, cut, size, seal.nbytes)
    refuse(size > seal.nbytes, "%s is damaged: it has %lld bytes, not %lld", size, seal.nbytes)
    flags = c_int(fn, _PROT_READ), c_int(fn, _MAP_PRIVATE | _MAP_POPULATE)
    start = call(fn, "mmap", POINTER, null(fn), seal.nbytes, *flags, file, 0)
    has_failed = start.changed("ptrtoint", INT64).equals(_MAP_FAILED)
    fail_if(has_failed, error, Status.NO_RESOURCES, "cannot map %s: %m", path)
    put(model, ModelField.WEIGHTS, start)
    succeed(fn)


def _checksum(start: Value, seal: Seal) -> Value:
    fn = start.fn
    total = fn.variable(fn.constant(0, UINT64))
    salt = fn.variable(fn.constant(len(Field) * MIXING_FACTOR % 2**64, UINT64))
    with fn.loop(len(Field), seal.nbytes // 8) as number:
        x = fn.word(start, number, UINT64) + salt.value
        x = (x ^ x >> MIXING_SHIFT) * MIXING_FACTOR
        total.value += x ^ x >> MIXING_SHIFT
        salt.value += MIXING_FACTOR
    fn.finish(salt)
    return fn.finish(total)
