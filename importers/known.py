"""An entry's parameter with one of these types gets a value, from an input or an attribute."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from ngraph_ir.importers.computed import computed_bounds, computed_lengths, signed_lengths
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.evaluation import known, known_floats, known_ints
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length


def single(read: Callable[[Any], list[Any]]) -> Callable[[Any], Any]:
    def read_one(x: Any) -> Any:
        if len(values := read(x)) != 1:
            raise ModelError(f"expected one number, not {len(values)}")
        return values[0]

    return read_one


# Numbers. A plain call translates again for each value of an input that they depend on.
Known: TypeAlias = Annotated[Array, known]
Ints: TypeAlias = Annotated[list[int], known_ints]
Floats: TypeAlias = Annotated[list[float], known_floats]
Int: TypeAlias = Annotated[int, single(known_ints)]
Float: TypeAlias = Annotated[float, single(known_floats)]

# These may be free, or be computed as the model runs.
Lengths: TypeAlias = Annotated[list[Length], computed_lengths]
OneLength: TypeAlias = Annotated[Length, single(computed_lengths)]
SignedLengths: TypeAlias = Annotated[list[Length], signed_lengths]
Bounds: TypeAlias = Annotated[list[Length | Op], computed_bounds]
OneBound: TypeAlias = Annotated[Length | Op, single(computed_bounds)]
