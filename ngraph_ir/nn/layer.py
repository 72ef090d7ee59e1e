"""What all layers offer: variables that are made once, their values by path, and modes."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeAlias, cast

from ngraph_ir import language as ng
from ngraph_ir.functional.jit import Jitted
from ngraph_ir.functional.tensors import Tensor
from ngraph_ir.nn.calls import Call, current_call, in_own_mode, scoped, under_path
from ngraph_ir.nn.holding import Holder, all_infer
from ngraph_ir.nn.initializers import for_weight
from ngraph_ir.nn.members import ensemble_axes, for_each_member, own_part, whole_of
from ngraph_ir.nn.precision import like_input, storage_dtype
from ngraph_ir.nn.state_dicts import LoadReport, Part, load, values_of
from ngraph_ir.nn.status import status_of
from ngraph_ir.op_graph import places
from ngraph_ir.op_graph.axes import AxesLike, made_up_axis
from ngraph_ir.op_graph.mode import inference
from ngraph_ir.op_graph.places import Place
from ngraph_ir.op_graph.source import in_scope
from ngraph_ir.transformers.base import Transformer

# Anything that `initial_value=` takes, or a tensor to use in place of a new variable.
Init: TypeAlias = Any
# The layers that have given out their `variables`, by place, so that Saver can take them whole.
listed_layers: weakref.WeakValueDictionary[Place, Layer] = weakref.WeakValueDictionary()


class Layer(Holder):
    """A function of ops that owns variables. A subclass defines `__call__`."""

    def __init__(self, *, name: str | None = None) -> None:
        self.name = name

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__call__" in vars(cls):
            cls.__call__ = scoped(vars(cls)["__call__"])  # type: ignore[method-assign]
        for name, member in list(vars(cls).items()):
            if name[0] != "_" and inspect.isfunction(member) and not _is_deferred(member):
                setattr(cls, name, in_own_mode(member))
            elif isinstance(member, Jitted):
                member._function = in_own_mode(member._function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__")

    @staticmethod
    @contextlib.contextmanager
    def inference_mode_on() -> Iterator[None]:
        """Graphs built inside behave as they should after training."""
        tokens = inference.set(True), all_infer.set(True)
        try:
            yield
        finally:
            inference.reset(tokens[0])
            all_infer.reset(tokens[1])

    def eval(self) -> Self:
        """Puts this layer, and those within it, in inference mode."""
        self.inference_mode = True
        return self

    def train(self) -> Self:
        """Puts this layer, and those within it, back in training mode."""
        self.inference_mode = False
        return self

    def freeze(self) -> Self:
        """Optimisers then leave alone the variables of this layer and of those within it."""
        return self._with_frozen(True)

    def unfreeze(self) -> Self:
        """Undoes `freeze`, for this layer and those within it."""
        return self._with_frozen(False)

    def _with_frozen(self, is_frozen: bool) -> Self:
        for _, layer in self._tree():
            layer._is_frozen = is_frozen
            for tensor in layer._lasting().values():
                status_of(tensor).is_frozen = is_frozen
        return self

    def state_dict(self, transformer: Transformer | None = None) -> dict[str, Tensor]:
        """A copy of each variable and running statistic, by its path below the layer.

        By default the values are those of whichever transformer has trained them.
        """
        return values_of(self._parts(), transformer)

    def load_state_dict(
        self, values: Mapping[str, Any], strict: bool = True, transformer: Transformer | None = None
    ) -> LoadReport:
        """Takes what `state_dict` gives, or arrays, and reports the keys that it could not pair.

        If it is `strict`, a missing or a surplus key is an error. After an error nothing has
        changed. By default the values hold on every transformer, even those that are made later.
        """
        report, deferred = load(self._parts(), values, strict, transformer)
        for _, layer in self._tree():
            layer._keep_deferred(deferred.get(id(layer)))
        return report

    def _parts(self) -> list[Part]:
        return [
            Part(prefix, id(layer), layer._lasting(), bool(layer._place.routes), layer._deferred)
            for prefix, layer in self._tree()
        ]

    @property
    def variables(self) -> dict[str, ng.Op]:
        """The trainable variables of this layer and of those that it has called, by path."""
        listed_layers[self._place] = self
        paths: dict[ng.Op, str] = {}
        for path, tensor in self._walk(set()):
            for variable in tensor.variables():
                paths.setdefault(variable, path)
        return {path: variable for variable, path in paths.items()}

    @under_path
    def variable(
        self,
        name: str,
        axes: AxesLike,
        init: Init = None,
        *,
        outputs: AxesLike | None = None,
        dtype: Any = None,
        trainable: bool = True,
    ) -> ng.Op:
        """This layer's variable `name`, which the first call makes.

        `outputs` tells initializers which of `axes` are the outputs. A 16-bit `dtype` is
        stored as float32. If `init` is an op but not a constant, the layer shares that op.
        """
        axes, members = ng.make_axes(axes), ensemble_axes.get()
        if name not in self._tensors:
            call, deferred = cast(Call, current_call.get()), self._deferred
            make = ng.variable if trainable else ng.persistent_tensor
            if is_shared(init):
                made = whole_of(init)
            else:
                stored = storage_dtype(dtype)
                first = for_each_member(for_weight(init, axes, outputs), stored)
                with in_scope(call.path):
                    made = make([*members, *axes], stored, first, name=f"{call.path}/{name}")
                places.owned_by(self._place, made, name)
                # As an assignment, it would hide later changes from the trace that makes it.
                vars(status_of(made))["is_frozen"] = call.is_frozen
            if deferred is not None and made._is_state and name not in self._carried_names:
                deferred.start(name, made)
                call.add(deferred.taken, name, None)
            call.add(self._tensors, name, made)
        tensor = self._tensors[name]
        _ = status_of(tensor).is_discarded  # What was traced on it must not outlast it.
        if not is_shared(init) and (lacking := ng.make_axes(members) - tensor.axes):
            raise ng.IncompatibleAxesError.at_source(
                f"{self} has made its {name} outside the ensemble, without the axes {lacking}",
                [tensor],
                "give the ensemble a layer that has not been called yet",
            )
        tensor = _matched(own_part(tensor), axes) if is_shared(init) else own_part(tensor)
        if not _agree(tensor.axes, axes):
            raise ng.IncompatibleAxesError.at_source(
                f"{self} has a {name} with the axes {tensor.axes}, but this call needs {axes}",
                [self._tensors[name]],
                "a layer keeps its variables; rename the input's axes, or use another layer",
            )
        return tensor

    def _weight(
        self, name: str, axes: AxesLike, init: Init, x: ng.Op, outputs: AxesLike | None = None
    ) -> ng.Op:
        """A variable to combine with `x`, so that 16-bit inputs give 16-bit results."""
        weight = self.variable(name, axes, init, outputs=outputs, dtype=x.dtype)
        return like_input(weight, x)

    def _carried(self, name: str, axes: ng.Axes, x: ng.Op) -> ng.Op:
        """State that one call leaves for the next, zeros at first. Each batch size has its own."""
        held = self._tensors.get(name)
        if held is not None and not _agree(held.axes.batch_axes(), axes.batch_axes()):
            name = f"{name}_{axes.batch_axes().size}"
        self._carried_names.add(name)
        return self.variable(name, axes, dtype=x.dtype, trainable=False)

    def _fresh_axis(self, length: int) -> ng.Axis:
        """A uniquely named axis, the same in every call."""
        return self._fresh_axes.setdefault(length, made_up_axis(length))

    @functools.cached_property
    def _fresh_axes(self) -> dict[int, ng.Axis]:
        return {}


def _is_deferred(function: object) -> bool:
    """Whether its code runs only after the call has returned."""
    return inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function)


def is_shared(init: Init) -> bool:
    return isinstance(init, ng.Op) and not init.is_constant


def _matched(tensor: ng.Op, axes: ng.Axes) -> ng.Op:
    """`tensor` with the names of `axes`. Those that it lacks are matched in order."""
    old, new = tensor.axes - axes, axes - tensor.axes
    if not old or len(old) != len(new):
        return tensor
    return ng.map_roles(tensor, dict(zip(old, new, strict=True)))


def _agree(held: ng.Axes, wanted: ng.Axes) -> bool:
    return held.is_equal_set(wanted) and not any(
        axis._differs(wanted[wanted.index(axis)]) for axis in held
    )


class Owned:
    """An attribute that shows the layer's tensor of the same name; None before the first call."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Layer | None, owner: type) -> Any:
        if layer is None:
            return self
        tensor = layer._tensors.get(self._name)
        return None if tensor is None else own_part(tensor)

    def __set__(self, layer: Layer, value: object) -> None:
        raise AttributeError(
            f"{layer} makes its own {self._name}; to share a tensor, pass it as the init"
        )


class Forwarded:
    """An attribute that is kept by inner layers, as in `Forwarded("linear.init")`."""

    def __init__(self, *targets: str) -> None:
        self._targets = [target.split(".") for target in targets]

    def __get__(self, layer: Layer | None, owner: type) -> Any:
        inner, attribute = self._targets[0]
        return self if layer is None else getattr(getattr(layer, inner), attribute)

    def __set__(self, layer: Layer, value: Any) -> None:
        for inner, attribute in self._targets:
            setattr(getattr(layer, inner), attribute, value)
