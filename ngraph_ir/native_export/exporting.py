"""`ng.export_native`."""

from __future__ import annotations

import ctypes
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ngraph_ir.importers.model import Model
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.native_export.buffer_check import define_buffer_check
from ngraph_ir.native_export.choosing import define_choosing
from ngraph_ir.native_export.failed_checks import define_failed_checks
from ngraph_ir.native_export.files import all_replaced, output_paths
from ngraph_ir.native_export.graph_models import GraphModel
from ngraph_ir.native_export.header import header_text, identifier
from ngraph_ir.native_export.image import Image
from ngraph_ir.native_export.imported_models import ImportedModel
from ngraph_ir.native_export.interface import FUNCTIONS, Interface
from ngraph_ir.native_export.lifetime import define_lifetime
from ngraph_ir.native_export.linking import Kernels, linked
from ngraph_ir.native_export.models import Exportable, UnexportableError
from ngraph_ir.native_export.processor_check import define_processor_check
from ngraph_ir.native_export.processors import baseline_of, export_target
from ngraph_ir.native_export.program_search import ProgramSearch
from ngraph_ir.native_export.programs import Program, compile_program
from ngraph_ir.native_export.running import define_running
from ngraph_ir.native_export.state import State
from ngraph_ir.native_export.variant_search import Variants
from ngraph_ir.native_export.weights import Seal, WeightsWriter
from ngraph_ir.native_export.weights_check import define_weights_check
from ngraph_ir.saving.paths import FileName
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.cpu.runtime import runtime_module


@dataclass(frozen=True)
class NativeExport:
    """What has been written. Lengths are served if they meet any one of `served`."""

    weights: str
    object: str
    header: str
    name: str
    instruction_set: str
    lengths: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    served: tuple[str, ...]


def export_native(
    path: FileName,
    graph: Any,
    transformer: Transformer | None = None,
    *,
    instruction_set: str | None = None,
    name: str | None = None,
    lengths: Mapping[str, int] | Sequence[Mapping[str, int]] = (),
) -> NativeExport:
    """Write `path.o`, `path.weights` and `path.h`, which a C program runs without Python or LLVM.

    `graph` and `transformer` are as for `ng.save`; an imported model is taken too. The code is for
    this processor, or for all that have `instruction_set`. `name` begins each name in C, and is by
    default that of the files. `lengths` has sets of free lengths, by name, that must be served.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        given = type(path).__name__
        raise TypeError(f"ng.export_native takes the path first, then the graph; got {given}")
    paths = output_paths(path)
    prefix = _prefix(name, paths[0])
    target = export_target(instruction_set, transformer or getattr(graph, "transformer", None))
    graph = graph._opened() if isinstance(graph, Model) else graph
    model = (ImportedModel if isinstance(graph, OpenedModel) else GraphModel)(graph, transformer)
    asked = [lengths] if isinstance(lengths, Mapping) else list(lengths)
    state = State(model.transformer, are_lengths_guessed=not asked)

    with all_replaced(paths) as (weights_file, object_file, header_file):
        search = ProgramSearch(model, lambda at: compile_program(model, at, state, target), asked)
        programs, served = search.programs, search.served()
        interface = _interface(prefix, model, programs)
        weights, kernels, variants = WeightsWriter(weights_file), Kernels(target), Variants()
        image = Image(programs, state, weights, kernels)
        for program in programs:
            image.add_program(program, variants.of_sites(program, search.examples))
        exported_for = f"{target.name} on {target.cpu}" if target.features else target.name
        object_file.write(_object(interface, image, kernels, weights.finish(), exported_for))
        header_file.write(header_text(interface, exported_for, served).encode())
    if not (search.is_complete or asked):
        warnings.warn(
            f"the model is valid at more lengths than the export serves: {' or '.join(served)}\n"
            "  hint: give those that it must serve with lengths=",
            stacklevel=2,
        )
    names = (tuple(each) for each in (model.lengths, model.inputs, model.outputs, served))
    return NativeExport(paths[0], paths[1], paths[2], prefix, exported_for, *names)


def _prefix(name: str | None, path: str) -> str:
    if name is None:
        name = identifier(os.path.splitext(os.path.basename(path))[0])
        name = name if name[:1].isalpha() else f"model_{name}".rstrip("_")
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(f"the name {name!r} is not ASCII letters, digits and _, after a letter")
    for symbol in (f"{name}_{function}" for function in FUNCTIONS):
        if hasattr(ctypes.CDLL(None), symbol):
            raise ValueError(
                f"the name {name!r} would hide the C library's {symbol}\n"
                "  hint: choose another with name="
            )
    return name


def _interface(prefix: str, model: Exportable, programs: Sequence[Program]) -> Interface:
    tensors = programs[0].tensors
    if len({tuple([x.dtype for x in program.tensors]) for program in programs}) > 1:
        raise UnexportableError("the type of an output depends on the lengths")
    ranks = [len(x.shape) for program in programs for x in program.tensors]
    writes = any(program.written for program in programs)
    names = model.lengths, model.inputs, model.outputs
    return Interface(prefix, *names, tensors, len(model.numbers), max([1, *ranks]), writes)


def _object(
    interface: Interface, image: Image, kernels: Kernels, seal: Seal, exported_for: str
) -> bytes:
    module = runtime_module(baseline_of(kernels.target))
    for pythons_own in "run_arrays", "resume":
        module.functions.pop(pythons_own, None)
    define_processor_check(module, kernels.features, exported_for)
    define_weights_check(module, seal)
    define_lifetime(module, interface, image, seal)
    define_choosing(module, interface, image.registers)
    define_buffer_check(module, interface)
    define_failed_checks(module, image.index_types)
    define_running(module, interface, image.table_bytes)
    return linked(module, kernels, [interface.symbol(function) for function in FUNCTIONS])
