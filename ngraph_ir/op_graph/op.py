"""The node of the graph."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, ClassVar, NoReturn, Self, TypeAlias

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import short_name
from ngraph_ir.op_graph.methods import Methods
from ngraph_ir.op_graph.ordered_set import OrderedSet
from ngraph_ir.op_graph.origin import Origin, current_origin
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.op_graph.walk import post_order

Operand: TypeAlias = "Op | float | np.number[Any]"
_Unary: TypeAlias = "Callable[[Op], Op]"
_Binary: TypeAlias = "Callable[[Op, Operand], Op]"
_Logical: TypeAlias = "Callable[[Op, Op], Op]"

serials = itertools.count()
_name_owners: weakref.WeakValueDictionary[str, Op] = weakref.WeakValueDictionary()


class Op(Methods):
    """A primitive applied to arguments. Ops are hashed and compared by identity."""

    __slots__ = (
        "__weakref__",
        "_asked_name",
        "_backward",
        "_counts",
        "_follows",
        "_line",
        "_name",
        "_primitive",
        "_serial",
        "args",
        "axes",
        "dtype",
        "metadata",
    )

    # Makes `numpy_scalar * op` call the op's reflected operator.
    __array_ufunc__ = None

    # `operators.py` defines these.
    __getitem__: ClassVar[Callable[[Op, Any], Op]]
    __neg__: ClassVar[_Unary]
    __abs__: ClassVar[_Unary]
    __invert__: ClassVar[_Unary]
    __add__: ClassVar[_Binary]
    __radd__: ClassVar[_Binary]
    __sub__: ClassVar[_Binary]
    __rsub__: ClassVar[_Binary]
    __mul__: ClassVar[_Binary]
    __rmul__: ClassVar[_Binary]
    __truediv__: ClassVar[_Binary]
    __rtruediv__: ClassVar[_Binary]
    __floordiv__: ClassVar[_Binary]
    __rfloordiv__: ClassVar[_Binary]
    __mod__: ClassVar[_Binary]
    __rmod__: ClassVar[_Binary]
    __pow__: ClassVar[_Binary]
    __rpow__: ClassVar[_Binary]
    __matmul__: ClassVar[Callable[[Op, Op], Op]]
    __lt__: ClassVar[_Binary]
    __le__: ClassVar[_Binary]
    __gt__: ClassVar[_Binary]
    __ge__: ClassVar[_Binary]
    __and__: ClassVar[_Logical]
    __rand__: ClassVar[_Logical]
    __or__: ClassVar[_Logical]
    __ror__: ClassVar[_Logical]
    __xor__: ClassVar[_Logical]
    __rxor__: ClassVar[_Logical]
    _computed_slice: ClassVar[Callable[[Op, Axis, slice], Op]]
    _as_axis: ClassVar[Callable[[Op, str | None], Axis]]
    __reduce__: ClassVar[Callable[[Op], tuple[Any, ...]]]
    __setstate__: ClassVar[Callable[[Op, Any], None]]

    def __init__(self, primitive: Primitive, *args: Op, follows: Op | None = None) -> None:
        """`follows` is an op that is ordered before this one, but need not be computed for it."""
        self.axes, self.dtype = primitive.result_type(*args)
        self.args = args
        self._counts = primitive.counts()
        origin = current_origin()
        self.metadata: dict[str, Any] = dict(origin.metadata)
        self._primitive = primitive
        self._follows = follows
        self._line = origin.line
        self._serial = next(serials)
        self._name: str | None = None
        self._asked_name: str | None = None
        # `autodiff` keeps a backward pass here for each error.
        self._backward: dict[Op | None, Any] | None = None

    @property
    def shape(self) -> Axes:
        return self.axes

    @property
    def name(self) -> str:
        """Unique among live ops: a name that is taken gets a suffix."""
        return self._name or self._claim(f"{self._primitive.label}_{self._serial}")

    @name.setter
    def name(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"an op's name is a non-empty string, not {name!r}")
        if self._name:
            _name_owners.pop(self._name, None)
        self._asked_name = name
        self._claim(name)

    def named(self, name: str) -> Self:
        """Rename this op, and return it."""
        self.name = name
        return self

    def _claim(self, name: str) -> str:
        while _name_owners.setdefault(name, self) is not self:
            name = f"{name}.{self._serial}"
        self._name = name
        return name

    @property
    def is_constant(self) -> bool:
        return self._primitive.is_constant

    @property
    def is_placeholder(self) -> bool:
        return self._storage_kind == "placeholder"

    @property
    def is_trainable(self) -> bool:
        return self._storage_kind == "variable"

    @property
    def is_persistent(self) -> bool:
        """True of tensors that exist outside a call: constants, placeholders and state."""
        return self.is_constant or self._storage_kind not in (None, "temporary")

    @property
    def _storage_kind(self) -> str | None:
        return self._primitive.storage_kind

    @property
    def _is_state(self) -> bool:
        return self._storage_kind in ("variable", "persistent_tensor")

    def variables(self) -> OrderedSet[Op]:
        """The trainable variables that this op depends on."""
        return OrderedSet(op for op in Op.ordered_ops([self]) if op.is_trainable)

    def placeholders(self) -> OrderedSet[Op]:
        """The placeholders that this op depends on."""
        return OrderedSet(op for op in Op.ordered_ops([self]) if op.is_placeholder)

    @staticmethod
    def ordered_ops(roots: Op | Iterable[Op]) -> list[Op]:
        """The graph under `roots`, dependencies first."""
        return post_order([roots] if isinstance(roots, Op) else roots, attrgetter("_inputs"))

    @property
    def _inputs(self) -> tuple[Op, ...]:
        """What must be computed first: the arguments, and the counts that it mentions."""
        return self.args + self._counts

    def _predecessors(self) -> tuple[Op, ...]:
        return self._inputs if self._follows is None else (self._follows, *self._inputs)

    def _origin(self) -> Origin:
        """A context in which new ops take this op's source line and metadata."""
        return Origin(self._line, self.metadata)

    def _type_text(self) -> str:
        return f"{short_name(self.dtype)}{self.axes}" if self._primitive.has_value else "no value"

    def _describe(self) -> str:
        name = f"{self._asked_name!r} " if self._asked_name else ""
        made = "made at" if self._line.path else "from"
        return f"{name}{self._type_text()}, {made} {self._line}"

    def __repr__(self) -> str:
        head = f"{self._primitive.label} {self.name!r}"
        if not self._primitive.has_value:
            return f"<{head}>"
        shape = tuple([n if isinstance(n := a._set_length(), int) else None for a in self.axes])
        return f"<{head} {self.dtype.name}{self.axes} shape={shape}>"

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no truth value until it is computed; "
            "branch with ng.cond, select with ng.where, or look at its value with ng.evaluate"
        )

    def __iter__(self) -> Iterator[NoReturn]:
        raise TypeError(f"{self!r} is not iterable; put it in a list, or slice it along an axis")

    def __setitem__(self, item: Any, value: Any) -> NoReturn:
        raise TypeError(
            "an op cannot be changed in place; ng.put gives a changed copy, "
            "and ng.set_item builds a write to a variable"
        )

    def __pos__(self) -> Op:
        return self
