"""Opens the model that a command names: an imported one, or a file of `ng.save`."""

from __future__ import annotations

import argparse
import itertools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ngraph_ir import progress
from ngraph_ir.cli import ports
from ngraph_ir.cli.arrays import checked_constant, paths_in, read_constants
from ngraph_ir.cli.flags import named_shape
from ngraph_ir.cli.roles import Port, Shape
from ngraph_ir.cli.saved_codes import codes_among, scales_among
from ngraph_ir.importers.formats import format_of, is_safetensors, open_model
from ngraph_ir.importers.protos import HEAD_BYTES, read_file, wire_fields
from ngraph_ir.importers.rehearsal import free_graph
from ngraph_ir.importers.summary import Summary, TensorInfo, input_infos, summarise
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.saving import load
from ngraph_ir.saving.keys import by_name
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.registry import make_transformer_factory
from ngraph_ir.transformers.signature import computation


def add_arguments(parser: argparse.ArgumentParser, runs: bool = False) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file or a folder")
    parser.add_argument("--init", metavar="FILE", help="a Caffe2 init net that is not beside MODEL")
    parser.add_argument("--signature", metavar="KEY", help="which of a SavedModel's to use")
    parser.add_argument("--checkpoint", metavar="PREFIX", help="a TensorFlow graph's variables")
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=named_shape,
        metavar="NAME=N,3,224,224",
        help="make a tensor an input of this shape; a name or ? leaves a length free",
    )
    parser.add_argument(
        "--constant",
        action="append",
        default=[],
        type=checked_constant,
        metavar="NAME=VALUE",
        help="pin an input to a number, true or false, a list such as 0.5,1,0, or FILE.npy",
    )
    parser.add_argument(
        "--tensor", action="append", metavar="NAME", help="an output to use in place of the model's"
    )
    if runs:
        parser.add_argument("--transformer", metavar="NAME", help="the back end, such as numpy")


class Imported:
    def __init__(self, path: str, **options: Any) -> None:
        self._model = open_model(path, **options)
        self._has_own_outputs = options.get("outputs") is None
        self.format, self.transformer = self._model.format, self._model.transformer

    def summary(self) -> Summary:
        return summarise(self._model)

    def inputs(self) -> dict[str, TensorInfo]:
        self._model.require_supported()
        return input_infos(self._model)

    def ports(self, given: Mapping[str, Shape]) -> dict[str, Port]:
        return ports.of_model(self._model, given)

    def free_graph(
        self, shapes: Mapping[str, Sequence[int | None]], constants: Mapping[str, Array]
    ) -> tuple[Sequence[Op], Mapping[str, Op]]:
        """The results and the inputs, with the lengths that are None left unset."""
        return free_graph(self._model, shapes, constants)

    def results(self) -> Any:
        """With the inputs that no op reads, since a length may come from one.

        A whole model also keeps those that it ignores, and so takes the same feeds as before.
        """
        model, needed = self._model, self.inputs()
        outputs = model.outputs
        read = computation(outputs, "all").parameters
        is_whole = self._has_own_outputs and model._given.keys() <= model._net.inputs.keys()
        kept = [x for name, x in model.inputs.items() if is_whole or name in needed]
        return computation(outputs, *dict.fromkeys([*read, *kept]))

    def __call__(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        return self._model(arrays)

    def compiled(self, arrays: Mapping[str, Array]) -> tuple[Computation, list[Array]]:
        """What a call runs, and its arguments."""
        compiled = self._model.computation(arrays)
        names = [str(op._asked_name) for op in compiled._signature.parameters]
        return compiled, [arrays[name] for name in names]


class Saved:
    format = "ngraph_ir"

    def __init__(self, path: str, transformer: Any = None, **options: Any) -> None:
        if any(options.values()):
            raise ValueError(
                f"{path} is a saved graph, and takes no flags for importing\n"
                "  hint: its inputs get their shapes from --input, --batch and --lengths"
            )
        self._graph = load(path, transformer)
        self.transformer = self._graph.transformer

    def summary(self) -> Summary:
        results = _by_name(self._graph.results)
        ops = Op.ordered_ops([op for op in results.values() if op is not None])
        counts = dict(Counter(op._primitive.label for op in ops if op.args).most_common())
        variables, ops = self._graph.variables, list(with_nested(ops))
        scales = scales_among(ops, codes := codes_among(ops))
        return Summary(
            self.format,
            self.inputs(),
            _infos(results),
            counts,
            _infos(variables),
            {name: codes[op] for name, op in by_name(codes).items()},
            {name for name, op in variables.items() if op in scales},
        )

    def ports(self, given: Mapping[str, Shape]) -> dict[str, Port]:
        return ports.of_graph(self._graph.inputs, given)

    def free_graph(
        self, shapes: Mapping[str, Sequence[int | None]], constants: Mapping[str, Array]
    ) -> tuple[Sequence[Op], Mapping[str, Op]]:
        """Its structure is the same whatever the lengths and the values are."""
        return self._graph._signature.results, self._graph.inputs

    def inputs(self) -> dict[str, TensorInfo]:
        return _infos(self._graph.inputs)

    def results(self) -> Any:
        return self._graph

    def __call__(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        return _by_name(self._graph(**arrays))

    def compiled(self, arrays: Mapping[str, Array]) -> tuple[Computation, list[Array]]:
        fed = [self._graph.inputs[name] for name in arrays]
        return self.transformer.computation(self._graph.results, *fed), list(arrays.values())


def _infos(ops: Mapping[str, Op]) -> dict[str, TensorInfo]:
    return {name: TensorInfo.of(op) for name, op in ops.items()}


def _by_name(results: Any) -> dict[str, Any]:
    if isinstance(results, dict) and all(map(trees.is_leaf, results.values())):
        return {str(name): value for name, value in results.items()}
    leaves, structure = trees.flatten(results)
    return dict(zip(trees.paths(structure, "output"), leaves, strict=True))


@progress.stage("reading the model")
def opened(arguments: argparse.Namespace) -> Imported | Saved:
    path, backend = arguments.model, getattr(arguments, "transformer", None)
    kind = Saved if is_safetensors(path) else Imported
    files = {name: vars(arguments)[name] for name in ("init", "signature", "checkpoint")}
    if len(shapes := dict(arguments.shape)) < len(arguments.shape):
        ((name, _),) = Counter(name for name, _ in arguments.shape).most_common(1)
        raise ValueError(f"the shape of {name!r} is given twice")
    return kind(
        path,
        **files,
        inputs=shapes,
        outputs=arguments.tensor,
        constants=read_constants(arguments.constant, lambda: kind(path, **files).inputs()),
        transformer=make_transformer_factory(backend)() if backend else None,
    )


def require_apart(target: str, arguments: argparse.Namespace) -> None:
    """Refuses to write over a file that the command reads, or a model that it may read."""
    named = [*getattr(arguments, "input", ()), *arguments.constant]
    inputs = [path for each in named for path in paths_in(each)]
    for source in (arguments.model, arguments.init, *inputs):
        if (
            source
            and all(map(os.path.exists, (source, target)))
            and os.path.samefile(source, target)
        ):
            raise ValueError(f"cannot write {target}: it is one of the command's inputs")
    format = os.path.isfile(target) and format_of(target)
    if format and not (format == "onnx" and _is_exported(target)):
        raise ValueError(f"cannot write {target}: it is a model's file")


def _is_exported(path: str) -> bool:
    """Whether its producer, which follows its IR version, is this package."""
    from ngraph_ir.onnx_export.protos import PRODUCER

    fields = list(itertools.islice(wire_fields(read_file(path, HEAD_BYTES)), 2))
    return [bytes(field.content) for field in fields[1:]] == [PRODUCER.encode()]
