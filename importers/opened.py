"""A model whose file has been read. `Model` is its public face."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ngraph_ir import settings
from ngraph_ir.importers.calling import Calls, Translated
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.guesses import Answers
from ngraph_ir.importers.inputs import Placeholders, as_input, described, narrow_values, require_fit
from ngraph_ir.importers.net import Input, Net
from ngraph_ir.importers.nodes import Weight, nested_nodes
from ngraph_ir.importers.pinning import Pruning, pinned_value, require_same, with_constants
from ngraph_ir.importers.positional import supported
from ngraph_ir.importers.stored_calls import Record, StoredCall
from ngraph_ir.importers.translation import Translation, needed_nodes, producers
from ngraph_ir.importers.weights import Trainable, Weights
from ngraph_ir.op_graph.dtypes import Array, DType, is_float
from ngraph_ir.op_graph.errors import CheckError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.registry import factory_like, make_transformer


class OpenedModel:
    """The options are those of `load_model`."""

    def __init__(
        self,
        net: Net,
        *,
        inputs: Mapping[str, Any] | None = None,
        outputs: Iterable[str] | None = None,
        axes: Mapping[str, Sequence[str | None]] | None = None,
        constants: Mapping[str, Any] | None = None,
        trainable: Trainable | None = None,
        transformer: Transformer | None = None,
    ) -> None:
        self._net = net
        self._made_by = producers(net.nodes)
        self._given = {self._resolve(n): described(each) for n, each in (inputs or {}).items()}
        names = {self._resolve(name): each for name, each in (axes or {}).items()}
        asked = [outputs] if isinstance(outputs, str) else outputs
        self._outputs = (
            {net.label(name): name for name in net.outputs}
            if asked is None
            else {name: self._resolve(name) for name in asked}
        )
        self._pinned = self._pin({} if constants is None else constants)
        net = with_constants(net, self._pinned) if self._pinned else net
        self._weights = Weights(net, trainable)
        self._deciding: set[str] = set()
        if self._pinned:
            if trained := [name for name in self._pinned if self._weights.chosen.get(name)]:
                raise ModelError(f"{net.label(trained[0])!r} cannot be both pinned and trained")
            pruning = Pruning(net, self._weights, self._given)
            net = self._net = pruning.net
            self._made_by, self._deciding = producers(net.nodes), pruning.deciding
        self._placeholders = Placeholders(net, self._given, names)
        self._translation = Translation(net, self._weights, self._placeholders, names)
        self._doubtful_names = self._placeholders.repeated_names()
        self._calls = Calls(net, self._weights, self._placeholders, list(self._outputs.values()))
        self._nodes = needed_nodes(self._outputs.values(), self._made_by, self._placeholders)
        self._transformer = transformer
        # For each name that has been fed, the tensor and its dtype, if it has one.
        self._feeds: dict[str, tuple[str, DType | None]] = {}

    @property
    def format(self) -> str:
        return self._net.operators.format

    @cached_property
    def transformer(self) -> Transformer:
        return self._transformer or make_transformer()

    @cached_property
    def inputs(self) -> dict[str, Op]:
        self._settle_names()
        needed = self._leaves(self._placeholders)
        return {
            self._net.label(name): self._placeholders[name]
            for name in self._placeholders
            if name in needed or name in self._given or self._is_usable(self._net.inputs[name])
        }

    @property
    def outputs(self) -> dict[str, Op]:
        self._settle_names()
        values = self._translation.values(list(self._outputs.values()))
        return dict(zip(self._outputs, values, strict=True))

    @cached_property
    def variables(self) -> dict[str, Op]:
        return {name: op for name, op in self.state.items() if op.is_trainable}

    @cached_property
    def state(self) -> dict[str, Op]:
        return {
            self._net.label(name): self._weights.op(name, weight)
            for name, weight in self._stored().items()
            if self._weights.role(name, weight).kind != "constant"
        }

    @cached_property
    def untrained(self) -> dict[str, str]:
        return {
            self._net.label(name): role.reason
            for name, weight in self._stored().items()
            if (role := self._weights.role(name, weight)).kind != "variable"
            if is_float(weight.value.dtype) and (weight.value.ndim or role.kind == "state")
        }

    def tensor(self, name: str) -> Op:
        return self.tensors([name])[0]

    def tensors(self, names: Iterable[str]) -> list[Op]:
        self._settle_names()
        return self._translation.operands([self._resolve(name) for name in names])

    def op_counts(self) -> Counter[str]:
        return Counter(node.op_type for node in nested_nodes(self._nodes))

    def unsupported(self) -> dict[str, list[str]]:
        return self._net.operators.unsupported(self._nodes)

    def require_supported(self) -> None:
        self._net.operators.require_supported(self._nodes)
        for name in sorted(self._leaves(self._placeholders)):
            if name not in self._placeholders and name not in self._net.weights:
                self._translation.values([name])

    def __call__(self, arrays: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        return self.call({**(arrays or {}), **named})

    def call(self, values: Mapping[str, Any], record: Record | None = None) -> dict[str, Any]:
        """`record` is told how later processes can make the call without reading the model."""
        if record and not record.is_copying and self.transformer._host():
            record.copy_files()
        translated, computed = self._run(values)
        if record and not translated.is_recorded:
            translated.is_recorded = True
            if stored := self._stored_call(translated, values):
                record.add(stored)
        results = dict(zip(self._outputs, computed, strict=True))
        narrow, presenters = self._net.narrow, translated.presenters
        for label, name in self._outputs.items() if narrow or presenters else ():
            if name in narrow:
                results[label] = results[label].astype(narrow[name])
            elif name in presenters:
                results[label] = presenters[name](results[label])
        return results

    def has_first_weights(self) -> bool:
        return self._weights.are_unwritten

    def computation(self, arrays: Mapping[str, Any] | None = None, /, **named: Any) -> Computation:
        translated, arguments = self._prepared({**(arrays or {}), **named})
        computation = translated.computation
        if computation._is_open:
            computation._select(arguments)
        return computation

    def __copy__(self) -> OpenedModel:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), transformer=self.transformer)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        """A copy translates and compiles anew. Its variables carry their values along."""
        made_again = ("_translation", "_calls", "transformer")
        state = {name: value for name, value in vars(self).items() if name not in made_again}
        used = vars(self).get("transformer", self._transformer)
        return state | {"_transformer": used and factory_like(used), "axes": self._translation.axes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _transformer=state["_transformer"] and state["_transformer"]())
        axes = vars(self).pop("axes")
        self._translation = Translation(self._net, self._weights, self._placeholders, axes)
        outputs = list(self._outputs.values())
        self._calls = Calls(self._net, self._weights, self._placeholders, outputs)

    def __repr__(self) -> str:
        inputs = [self._net.label(name) for name in self._placeholders]
        return f"<{self.format} model {inputs} -> {list(self._outputs)}>"

    def _resolve(self, name: str) -> str:
        net = self._net
        found = net.resolve(name)
        if found in net.inputs or found in self._made_by or found in net.weights:
            return found
        hint = did_you_mean(name, map(net.label, [*net.inputs, *self._made_by, *net.weights]))
        raise ModelError(f"the model has no tensor {name!r}\n  hint: {hint}")

    def _settle_names(self) -> None:
        """Dimensions of one name get one axis only if the outputs cannot be built otherwise."""
        names, self._doubtful_names = self._doubtful_names, []
        if names and not self._translates_with([]) and self._translates_with(names):
            for name in list(names):
                fewer = [each for each in names if each != name]
                if fewer and self._translates_with(fewer):
                    names = fewer

    def _translates_with(self, trusted: Sequence[str]) -> bool:
        """If so, the model keeps that translation."""
        axes = self._translation.axes
        placeholders = Placeholders(self._net, self._given, axes, trusted)
        translation = Translation(self._net, self._weights, placeholders, axes)
        try:
            translation.values(list(self._outputs.values()))
        except ModelError:
            return False
        self._placeholders, self._translation = placeholders, translation
        return True

    def _pin(self, constants: Mapping[str, Any]) -> dict[str, Array]:
        """A pinned tensor is no input, so this takes it out of `inputs=`."""
        if not isinstance(constants, Mapping):
            raise TypeError(f"constants= takes a dict of values by name, not {constants!r}")
        pinned = {}
        for label, value in constants.items():
            if (name := self._resolve(label)) in pinned:
                raise ModelError(f"constants= names {self._net.label(name)!r} twice")
            pinned[name] = pinned_value(self._net, name, value, self._given.pop(name, None))
        return pinned

    def _stored(self) -> dict[str, Weight]:
        """The weights that the outputs use."""
        used = self._leaves(self._placeholders).difference(self._placeholders)
        weights = {name: each for name, each in self._net.weights.items() if name in used}
        for node in nested_nodes(self._nodes):
            for subnet in node.subnets:
                weights |= subnet.weights
        return weights

    @staticmethod
    def _is_usable(declared: Input) -> bool:
        if declared.shape is None or declared.dtype is None:
            return False
        try:
            supported(declared.dtype)
        except UnsupportedError:
            return False
        return True

    def _leaves(self, given: Mapping[str, Any]) -> set[str]:
        """The tensors that the outputs are computed from."""
        nodes = needed_nodes(self._outputs.values(), self._made_by, given)
        used = {*self._outputs.values(), *(name for node in nodes for name in node.needs)}
        return {name for name in used if name in given or name not in self._made_by}

    def _stored_call(self, translated: Translated, values: Mapping[str, Any]) -> StoredCall | None:
        """None if the call needs more than the file's own weights and stored programs."""
        feeds = {label: self._feed(label) for label in values}
        names = {*self._outputs.values(), *(name for name, _ in feeds.values())}
        if translated.presenters or translated.answers or not names.isdisjoint(self._net.narrow):
            return None
        if settings.has_registered_ops or not self.has_first_weights():
            return None
        route = translated.computation._route()
        return route and StoredCall(feeds, translated.pattern, list(self._outputs), route)

    def _run(self, values: Mapping[str, Any]) -> tuple[Translated, Any]:
        """It starts again wherever the data gives another rank than was guessed."""
        answers: Answers = {}
        while True:
            translated, arguments = self._prepared(values, answers)
            try:
                return translated, translated.computation(*arguments)
            except CheckError as error:
                if (corrected := translated.corrected(error)) is None:
                    raise
                answers = corrected

    def _prepared(
        self, values: Mapping[str, Any], answers: Answers | None = None
    ) -> tuple[Translated, list[Array]]:
        """What a plain call runs, and its arguments."""
        arrays = {}
        for label, value in values.items():
            name, dtype = self._feeds.get(label) or self._feed(label)
            if name in self._net.narrow and value is not None:
                value = narrow_values(label, value, self._net.narrow[name])
            is_ready = type(value) is np.ndarray and value.dtype is dtype
            arrays[name] = value if is_ready else self._array(name, value, dtype)
        for name, pinned in self._pinned.items():
            if name in arrays:
                require_same(self._net.label(name), arrays.pop(name), pinned)
        if found := self._calls.find(arrays, answers or {}):
            return found
        self._require_valid(arrays)
        return self._calls.add(arrays, answers or {}, self.transformer)

    def _require_valid(self, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            if name not in self._given:
                require_fit(self._net.label(name), array.shape, self._net.declared(name))
        if absent := [name for name in self._placeholders if name not in arrays]:
            needed = self._leaves(dict.fromkeys([*arrays, *absent]))
            if missing := [self._net.label(name) for name in absent if name in needed]:
                raise ModelError(f"the model needs a value for {', '.join(map(repr, missing))}")

    def _feed(self, label: str) -> tuple[str, DType | None]:
        name = self._resolve(label)
        if name in self._pinned:
            return name, self._pinned[name].dtype
        if name in self._deciding:
            raise ModelError(
                f"{label!r} cannot be fed: it chose a branch when the model was opened\n"
                "  hint: name it in inputs= too"
            )
        declared, given = self._net.declared(name), self._given.get(name)
        if given is None and declared.dtype is not None:
            supported(declared.dtype)
        dtype = declared.dtype if given is None or given.dtype is None else given.dtype
        return self._feeds.setdefault(label, (name, dtype))

    def _array(self, name: str, value: Any, dtype: DType | None) -> Array:
        if value is None:
            raise UnsupportedError(f"the input {self._net.label(name)!r} cannot be left empty")
        return as_input(value, dtype, f"cannot feed {self._net.label(name)!r}")
