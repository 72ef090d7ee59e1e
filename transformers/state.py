"""The values of variables and persistent tensors, which belong to a transformer."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import get_ident
from types import EllipsisType
from typing import Literal, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from ngraph_ir.forking import make_lock
from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.errors import GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.host_call import is_called_back
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.transformers.calls import Call, current_call
from ngraph_ir.transformers.changes import (
    changed_tensors,
    changers,
    epoch,
    note_change,
    trained_value,
)
from ngraph_ir.transformers.memory import allocate
from ngraph_ir.transformers.turns import Turns

# Which values a transformer takes of state that has been changed elsewhere. None is untold.
StartFrom: TypeAlias = Literal["trained", "initial"] | None

stores: weakref.WeakSet[StateStore] = weakref.WeakSet()


class Held(Protocol):
    """What is asked of the array of a state tensor, which may be in a device's memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __array__(self) -> Array: ...

    def __setitem__(self, key: EllipsisType, value: Array, /) -> None: ...


@runtime_checkable
class Resident(Protocol):
    """What more is asked of an array in a device's own memory, for passing values between steps."""

    def part(self, start: int, shape: tuple[int, ...], dtype: DType) -> Self:
        """A view that begins `start` bytes in."""

    def all_reduce(self, others: Sequence[Self]) -> None:
        """This array and the others, each on its own device, all become their sum."""


class StateStore:
    """One row-major array for each tensor. It never moves, so programs can hold its address."""

    # Transformers of one class can share a store if theirs are of the same kind.
    kind: Hashable = None

    def __init__(self, allocate: Callable[[Op], Held] = allocate) -> None:
        self._allocate = allocate
        self._arrays: weakref.WeakKeyDictionary[Op, Held] = weakref.WeakKeyDictionary()
        self.turns, self.creating = Turns(), make_lock()
        # Whether it is the one that all `jit` functions without a transformer share.
        self.is_shared = False
        # The call of each thread that a signal handler may find, and what is being written.
        self.calls: dict[int, Call] = {}
        self.writing: Sequence[Op] = ()
        # Tensors whose values here are meant, whatever happens to them elsewhere.
        self._own: weakref.WeakSet[Op] = weakref.WeakSet()
        # Tensors that may hold half a step, each with the cause.
        self._torn: weakref.WeakKeyDictionary[Op, str] = weakref.WeakKeyDictionary()
        stores.add(self)

    def existing(self, tensor: Op) -> Held | None:
        return self._arrays.get(tensor)

    def holds(self, tensor: Op) -> bool:
        return tensor in self._arrays

    def snapshot(self, tensor: Op) -> Array | None:
        """A copy of the value, or None if the tensor is not initialised yet."""
        array = self._arrays.get(tensor)
        return None if array is None else np.array(array)

    def restore(self, tensor: Op, snapshot: Array | None) -> None:
        assert isinstance(tensor._primitive, Storage)
        if (array := self._arrays.get(tensor)) is not None:
            axes = Axes(map(Axis, array.shape))
            array[...] = tensor._primitive.first_value(axes) if snapshot is None else snapshot

    def array(self, tensor: Op, bound: Op) -> Held:
        """The value of `tensor`, initialised on first use. `bound` has its axes, with lengths."""
        assert isinstance(tensor._primitive, Storage)
        with tensor._origin():
            if (array := self._arrays.get(tensor)) is None:
                with self.creating:
                    if (array := self._arrays.get(tensor)) is None:
                        array = self._room_for(tensor, bound)
                        array[...] = tensor._primitive.first_value(bound.axes)
                        self._arrays[tensor] = array
                        return array
            if array.shape != bound.axes.lengths:
                raise IncompatibleAxesError.at_source(
                    f"this transformer holds the {tensor._primitive.label} with shape "
                    f"{array.shape}, but here it has the axes {bound.axes}",
                    [tensor],
                    "state keeps its shape; use another tensor or another transformer",
                )
        return array

    def array_of_shape(self, tensor: Op, shape: tuple[int, ...]) -> Held:
        axes = with_lengths(tensor.axes, shape)
        return self.array(tensor, rebuilt(tensor, (), lambda axis: axes[axes.index(axis)]))

    def _room_for(self, tensor: Op, bound: Op) -> Held:
        return self._allocate(bound)

    def run(
        self,
        program: Callable[[Sequence[Array]], list[Array]],
        arguments: Sequence[Array],
        written: Sequence[Op],
    ) -> list[Array]:
        """Runs a program during which Python may handle signals. The caller has its turn."""
        me, outer = get_ident(), self.writing
        around = self.calls.get(me)
        with Call() as call:
            try:
                self.calls[me], self.writing = call, written or outer
                return program(arguments)
            except BaseException as error:
                if call.is_writing:
                    self._tear(written, f"{type(error).__name__} stopped a call that was writing")
                raise
            finally:
                self.writing = outer
                if around is None:
                    self.calls.pop(me, None)
                else:
                    self.calls[me] = around

    @contextmanager
    def uninterrupted(self, written: Sequence[Op] = ()) -> Iterator[None]:
        """No write, of another thread or of a signal handler, comes between the steps within."""
        if written or is_called_back.get():
            self.require_idle(only_reads=not written)
        with self.turns.writing() if written else self.turns.reading(), Call() as stretch:
            stretch.is_writing = True  # Only a second Ctrl-C may end a wait for other ranks.
            outer, self.writing = self.writing, self.writing or written
            try:
                yield
            finally:
                self.writing = outer

    def read(self, tensor: Op) -> Array | None:
        with self.uninterrupted():
            self._require_whole([tensor])
            return self.snapshot(tensor)

    def require_idle(self, only_reads: bool = False) -> None:
        """Within a call, a callback may make those that `only_reads`, and a handler none."""
        is_within = get_ident() in self.calls
        if is_called_back.get():
            if is_within and not only_reads:
                raise RuntimeError(
                    "a callback can only read from the transformer whose call is waiting for it\n"
                    "  hint: to change state or to draw random numbers, use another transformer"
                )
            if not is_within and current_call.get() in list(self.calls.values()):
                raise RuntimeError(
                    "a callback on one of several devices cannot use their transformer\n"
                    "  hint: use another transformer"
                )
        elif is_within:
            raise RuntimeError(
                "a signal handler can only read from a transformer whose call it has interrupted\n"
                "  hint: set a flag in the handler, and act on it between calls"
            )

    def require_current(self, tensors: Sequence[Op], start_from: StartFrom) -> None:
        """Refuses state that is torn, or that is initial here but trained elsewhere."""
        self._require_whole(tensors)
        if start_from == "trained":
            self._take([op for op in tensors if op in changed_tensors and op not in self._own])
        elif start_from is None:
            for tensor in filter(self._is_outdated, tensors):
                trainer = "ng.jit" if changed_tensors[tensor].by_jit else "another transformer"
                raise GraphError.at_source(
                    f"{trainer} has changed this {tensor._primitive.label}, "
                    "but here it would have its initial value",
                    [tensor],
                    "use the transformer that has it, as in transformer=function.transformer, or "
                    "give make_transformer or make_transformer_factory start_from='trained' "
                    "or start_from='initial'",
                )

    def claim(self, tensors: Iterable[Op]) -> None:
        """A computation that writes them has been made, so they go their own way from here."""
        self._own.update([tensor for tensor in tensors if not self._is_outdated(tensor)])

    def note_writes(self, tensors: Iterable[Op], by_jit: bool = False) -> None:
        """Before writing them."""
        for tensor in tensors:
            note_change(tensor, self, by_jit or self.is_shared)

    def mend(self, tensors: Iterable[Op]) -> None:
        """After writing the whole of each."""
        for tensor in tensors:
            self._own.add(tensor)
            self._torn.pop(tensor, None)

    def note_whole(self, tensors: Iterable[Op]) -> None:
        """After every store has been given the same value of each."""
        for tensor in tensors:
            self._torn.pop(tensor, None)

    def _is_outdated(self, tensor: Op) -> bool:
        changes = changed_tensors.get(tensor)
        return bool(changes and (changes.by_jit or self.is_shared) and tensor not in self._own)

    def _take(self, tensors: Sequence[Op]) -> None:
        if not tensors:
            return
        hint = "set or restore it, or pass start_from='initial'"
        with ExitStack() as turns:
            for store in sorted({each for op in tensors for each in changers(op)}, key=id):
                turns.enter_context(store.uninterrupted())
            turns.enter_context(self.uninterrupted(tensors))
            for tensor in tensors:
                if (value := trained_value(tensor, hint)) is not None:
                    self.array_of_shape(tensor, value.shape)[...] = value
                self._own.add(tensor)

    def _require_whole(self, tensors: Iterable[Op]) -> None:
        if (call := self.calls.get(get_ident())) is not None and call.is_writing:
            raise RuntimeError(
                "a signal handler cannot read state that the interrupted call is writing\n"
                "  hint: after one Ctrl-C the call finishes first; a second does not wait"
            )
        for tensor in tensors:
            if tensor in self._torn:
                raise GraphError.at_source(
                    f"this {tensor._primitive.label} may hold half a step: {self._torn[tensor]}",
                    [tensor],
                    "restore a checkpoint, or give it a value with transformer.set",
                )

    def _tear(self, tensors: Iterable[Op], cause: str) -> None:
        self._torn.update(dict.fromkeys(tensors, cause))
        epoch.advance()

    def recover_from_fork(self) -> None:
        self.calls = {me: call for me, call in self.calls.items() if me == get_ident()}
        if self.turns.recover_from_fork():
            self._tear(self.writing, "this process was forked while another thread was writing it")
            self.writing = ()


def with_lengths(axes: Axes, shape: tuple[int, ...]) -> Axes:
    return Axes(DerivedAxis(axis, Total(n), ()) for axis, n in zip(axes, shape, strict=True))


def _recover_all_from_fork() -> None:
    for store in stores:
        store.recover_from_fork()


os.register_at_fork(after_in_child=_recover_all_from_fork)
