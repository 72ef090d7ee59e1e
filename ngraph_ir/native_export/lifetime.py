"""An exported model's `create` and `destroy`, in LLVM IR."""

from __future__ import annotations

from ngraph_ir.native_export.c_calls import (
    Argument,
    attempt,
    call,
    constant_words,
    default_rounding,
    each_linked,
    fail_if,
    is_null,
    null,
    pointer_at,
    put,
    succeed,
)
from ngraph_ir.native_export.image import Image
from ngraph_ir.native_export.interface import Interface
from ngraph_ir.native_export.records import Address, CallerField, ModelField, Status
from ngraph_ir.native_export.weights import Seal
from ngraph_ir.op_graph.dtypes import INT32, INT64
from ngraph_ir.runtime.tables import CLAIM_BYTES, PoolField
from ngraph_ir.runtime.threads import MAX_THREADS
from ngraph_ir.transformers.cpu.builder import Module
from ngraph_ir.transformers.cpu.sharing import define
from ngraph_ir.transformers.cpu.values import POINTER, Value

_OUT_OF_MEMORY = "cannot allocate %lld bytes for the model"


def define_lifetime(module: Module, interface: Interface, image: Image, seal: Seal) -> None:
    _start_pool(module)
    _set_up(module, image)
    _destroy(module, interface, seal)
    _create(module, interface, image)


def _allocated(error: Value, nbytes: Argument) -> Value:
    """On lines of its own. `nbytes` is a multiple of their size."""
    block = call(error.fn, "aligned_alloc", POINTER, CLAIM_BYTES, nbytes)
    fail_if(is_null(block), error, Status.NO_RESOURCES, _OUT_OF_MEMORY, nbytes)
    return block


def _rounded(nbytes: int) -> int:
    return nbytes + -nbytes % CLAIM_BYTES


def _create(module: Module, interface: Interface, image: Image) -> None:
    name = interface.symbol("create")
    fn = define(module, name, POINTER, POINTER, INT32, POINTER, private=False)
    made, path, count, error = fn.args
    fail_if(is_null(made), error, Status.BAD_ARGUMENT, "there is no place to put the model")
    put(made, 0, null(fn))
    fail_if(is_null(path), error, Status.BAD_ARGUMENT, "the path of the weights is NULL")
    threads = count.changed("sext", INT64)
    form = "threads must be from 1 to %lld, not %lld"
    is_odd = (threads < 1) | (threads > MAX_THREADS)
    fail_if(is_odd, error, Status.BAD_ARGUMENT, form, MAX_THREADS, threads)
    attempt(fn, "check_processor", error)

    nbytes = 8 * len(image.words)
    model = _allocated(error, _rounded(nbytes))
    call(fn, "memcpy", POINTER, model, constant_words(fn, "@model.image", image.words), nbytes)
    put(model, ModelField.IMAGE, model)
    put(model, ModelField.THREADS, threads)
    call(fn, "pthread_mutex_init", INT32, model.offset(8 * ModelField.MUTEX), null(fn))
    # Threads begin with the environment of the one that starts them.
    with default_rounding(fn):
        status = call(fn, "set_up", INT32, model, path, error)
    with fn.when(status.differs(Status.OK)):
        fn.invoke(interface.symbol("destroy"), model)
        fn.leave(status)
    put(made, 0, model)
    succeed(fn)


def _set_up(module: Module, image: Image) -> None:
    """Whatever it has got when it fails is in the model, for `destroy` to free."""
    fn = define(module, "set_up", POINTER, POINTER, POINTER)
    model, path, error = fn.args
    attempt(fn, "load_weights", model, path, error)
    state = _allocated(error, _rounded(len(image.written) + 1))
    put(model, ModelField.STATE, state)
    initial = pointer_at(model, ModelField.WEIGHTS).offset(image.written.start)
    call(fn, "memcpy", POINTER, state, initial, len(image.written))

    moves = [(at, word.base) for at, word in enumerate(image.words) if isinstance(word, Address)]
    listed = constant_words(fn, "@model.addresses", [n for move in moves for n in move])
    with fn.loop(0, len(moves)) as number:
        at, base = (fn.word(listed, fn.index(number) * 2 + n) for n in (0, 1))
        put(model, at, fn.word(model, at) + fn.word(model, base))
    fn.result = call(fn, "start_pool", INT32, model, error)


def _start_pool(module: Module) -> None:
    fn = define(module, "start_pool", POINTER, POINTER)
    model, error = fn.args
    threads = fn.word(model, ModelField.THREADS)
    handles = _allocated(error, threads * CLAIM_BYTES)
    put(model, ModelField.HANDLES, handles)
    nbytes = threads * CLAIM_BYTES + PoolField.CLAIMS
    pool = _allocated(error, nbytes)
    call(fn, "memset", POINTER, pool, fn.constant(0, INT32), nbytes)
    fn.store(pool.offset(PoolField.THREADS), threads)
    call(fn, "pthread_mutex_init", INT32, pool.offset(PoolField.MUTEX), null(fn))
    call(fn, "pthread_cond_init", INT32, pool.offset(PoolField.CONDITION), null(fn))
    put(model, ModelField.POOL, pool)
    with fn.loop(0, threads - 1) as number:
        work = Value(fn, POINTER, 1, "@work")
        code = call(fn, "pthread_create", INT32, handles.offset(number * 8), null(fn), work, pool)
        fn.store(call(fn, "__errno_location", POINTER), code)
        form = "cannot start %lld threads: %m"
        fail_if(code.differs(0), error, Status.NO_RESOURCES, form, threads)
        put(model, ModelField.STARTED, fn.index(number) + 1)
    succeed(fn)


def _destroy(module: Module, interface: Interface, seal: Seal) -> None:
    fn = define(module, interface.symbol("destroy"), POINTER, private=False)
    (model,) = fn.args
    with fn.when(~is_null(model)):
        pool, weights = pointer_at(model, ModelField.POOL), pointer_at(model, ModelField.WEIGHTS)
        with fn.when(~is_null(pool)):
            _stop_pool(model, pool)
        with each_linked(pointer_at(model, ModelField.IDLE_CALLERS)) as caller:
            fn.invoke("free", pointer_at(caller, CallerField.ARENA))
            fn.invoke("free", caller)
        with fn.when(~is_null(weights)):
            call(fn, "munmap", INT32, weights, seal.nbytes)
        call(fn, "pthread_mutex_destroy", INT32, model.offset(8 * ModelField.MUTEX))
        for field in ModelField.POOL, ModelField.HANDLES, ModelField.STATE, ModelField.IMAGE:
            fn.invoke("free", pointer_at(model, field))


def _stop_pool(model: Value, pool: Value) -> None:
    fn, mutex, condition = pool.fn, pool.offset(PoolField.MUTEX), pool.offset(PoolField.CONDITION)
    call(fn, "pthread_mutex_lock", INT32, mutex)
    fn.do(f"store atomic i64 1, {pool.offset(PoolField.STOPPED)} seq_cst, align 8")
    call(fn, "pthread_mutex_unlock", INT32, mutex)
    call(fn, "pthread_cond_broadcast", INT32, condition)
    with fn.loop(0, fn.word(model, ModelField.STARTED)) as number:
        handle = fn.word(pointer_at(model, ModelField.HANDLES), number)
        call(fn, "pthread_join", INT32, handle, null(fn))
    call(fn, "pthread_cond_destroy", INT32, condition)
    call(fn, "pthread_mutex_destroy", INT32, mutex)
