"""The entries of one format: an entry is a function that builds one op at one version."""

from __future__ import annotations

import importlib
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar

from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.nodes import NetNode, nested_nodes

Function = TypeVar("Function", bound=Callable[..., Any])
_Kind = inspect.Parameter
Choice = TypeVar("Choice")


def choose(attribute: str, value: Any, choices: Mapping[Any, Choice]) -> Choice:
    """What an attribute's value stands for. Any other value is refused."""
    if value not in choices:
        raise UnsupportedError(f"{attribute}={value!r} is not supported; only {list(choices)} are")
    return choices[value]


@dataclass(frozen=True)
class OpEntry:
    """Positional parameters are the inputs, and keyword-only ones the attributes.

    A parameter whose type is one of `known`'s may be either, and gets the value instead of the op.
    An input may be left out if it has a default, or if its type allows None.
    One named `node` gets the Call. `statistics` are the inputs that are state but not trained,
    and `settings` those that are constants if they are stored. `extra_attributes` are the ones that
    `**attributes` takes; by default it takes all. `learned_if` is an attribute, and the inputs
    that get a gradient only if it is set.
    """

    function: Callable[..., Any]
    since: int = 0
    statistics: tuple[int, ...] = ()
    settings: tuple[int, ...] = ()
    extra_attributes: tuple[str, ...] | None = None
    learned_if: tuple[str, slice] | None = None

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        function = getattr(self.function, "func", self.function)
        return typing.get_type_hints(function, include_extras=True)

    @cached_property
    def _readers(self) -> dict[str, Callable[[Any], Any]]:
        readers = {}
        for name, hint in self._hints.items():
            for option in (hint, *typing.get_args(hint)):
                if typing.get_origin(option) is Annotated and callable(option.__metadata__[0]):
                    readers[name] = option.__metadata__[0]
        return readers

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        kinds = (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
        return [each for each in self._signature.parameters.values() if each.kind in kinds]

    @cached_property
    def attributes(self) -> list[str]:
        return [*(self.extra_attributes or ())] + [
            name
            for name, each in self._signature.parameters.items()
            if name != "node" and (each.kind is _Kind.KEYWORD_ONLY or name in self._readers)
        ]

    def unknown_attributes(self, given: Iterable[str]) -> list[str]:
        own = self._known_attributes
        return [] if own is None else [name for name in given if name not in own]

    @cached_property
    def _known_attributes(self) -> set[str] | None:
        """None if it takes any."""
        kinds = [each.kind for each in self._signature.parameters.values()]
        if _Kind.VAR_KEYWORD in kinds and self.extra_attributes is None:
            return None
        return {*self.attributes, *(self.learned_if or ())[:1]}

    @cached_property
    def _fitting(self) -> set[tuple[object, ...]]:
        """The numbers of inputs, each with the names of attributes, that have been seen to fit."""
        return set()

    def frozen(self, node: NetNode) -> range:
        """The positions of the inputs that get no gradient."""
        if self.learned_if is None or node.attributes.get(self.learned_if[0]):
            return range(0)
        return range(len(node.inputs))[self.learned_if[1]]

    def reads_value(self, position: int) -> bool:
        names = [each.name for each in self._inputs[position : position + 1]]
        return position in self.settings or any(name in self._readers for name in names)

    def __call__(self, inputs: Sequence[Any], attributes: dict[str, Any], call: object) -> Any:
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        for position, parameter in enumerate(self._inputs[: len(inputs)]):
            if inputs[position] is None:
                if parameter.default is not _Kind.empty:
                    inputs[position] = parameter.default
                elif type(None) not in typing.get_args(self._hints.get(parameter.name)):
                    raise ModelError(f"input {position} ({parameter.name}) is missing")
        if self.learned_if:
            attributes = {n: v for n, v in attributes.items() if n != self.learned_if[0]}
        if "node" in self._signature.parameters:
            attributes = {**attributes, "node": call}
        if (form := (len(inputs), *attributes)) not in self._fitting:
            try:
                self._signature.bind(*inputs, **attributes)
            except TypeError as error:
                raise ModelError(f"its inputs and attributes do not fit the op: {error}") from None
            self._fitting.add(form)
        if readers := self._readers:
            for position, parameter in enumerate(self._inputs[: len(inputs)]):
                if parameter.name in readers and inputs[position] is not None:
                    inputs[position] = readers[parameter.name](inputs[position])
            attributes = {
                name: readers[name](value) if name in readers and value is not None else value
                for name, value in attributes.items()
            }
        return self.function(*inputs, **attributes)


_by_format: dict[str, Operators] = {}


def _operators_of(format: str) -> Operators:
    importlib.import_module(f"ngraph_ir.importers.{format.lower()}.ops")
    return _by_format[format]


class Operators:
    """Call it to register: `@operators("Relu", since=6)`. A later entry replaces an equal one.

    `inert` names the attributes of any op that cannot change a value, such as tuning hints.
    """

    def __init__(self, format: str, inert: Iterable[str] = ()) -> None:
        self.format = format
        self.inert = frozenset(inert)
        self.entries: dict[str, dict[int, OpEntry]] = {}
        _by_format.setdefault(format, self)

    def __deepcopy__(self, memo: object) -> Operators:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _operators_of, (self.format,)

    def __call__(
        self,
        *op_types: str,
        since: int = 0,
        statistics: Sequence[int] = (),
        settings: Sequence[int] = (),
        attributes: Sequence[str] | None = None,
        learned_if: tuple[str, slice] | None = None,
    ) -> Callable[[Function], Function]:
        extra = None if attributes is None else tuple(attributes)

        def register(function: Function) -> Function:
            for op_type in op_types:
                entry = OpEntry(
                    function, since, tuple(statistics), tuple(settings), extra, learned_if
                )
                self._add(op_type, entry)
            return function

        return register

    def _add(self, op_type: str, entry: OpEntry) -> None:
        self.entries.setdefault(op_type, {})[entry.since] = entry

    def find(self, node: NetNode) -> OpEntry | None:
        """The latest entry that is no newer than the node."""
        versions = self.entries.get(node.op_type, {})
        return versions.get(max([-1, *[v for v in versions if v <= node.version]]))

    def build(
        self, entry: OpEntry, inputs: Sequence[Any], attributes: dict[str, Any], call: Any
    ) -> Any:
        """The results of a node."""
        return entry(inputs, attributes, call)

    def unsupported(self, nodes: Sequence[NetNode]) -> dict[str, list[str]]:
        """Node names, by the op, or the op and attribute, that no entry covers."""
        found: dict[str, list[str]] = {}
        for node in nested_nodes(nodes):
            for kind in self._faults(node):
                found.setdefault(kind, []).append(node.name)
        return found

    def require_supported(self, nodes: Sequence[NetNode]) -> None:
        if found := self.unsupported(nodes):
            raise UnsupportedError.listing(self.format, found)

    def _faults(self, node: NetNode) -> list[str]:
        if (entry := self.find(node)) is None:
            is_old = node.op_type in self.entries
            return [f"{node.op_type} at version {node.version}" if is_old else node.op_type]
        unknown = entry.unknown_attributes(node.attributes)
        return [f"{node.op_type} with the attribute {n!r}" for n in unknown if n not in self.inert]
