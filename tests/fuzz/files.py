"""Opens and runs a damaged copy of a valid file. It must work, or be refused with a clear error."""

import contextlib
import json
import random
import resource
import warnings
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import onnx
from safetensors import safe_open

import ngraph_ir as ng
from ngraph_ir.importers import ModelError, load_model
from ngraph_ir.importers.caffe2.schema import SCHEMA as CAFFE2
from ngraph_ir.importers.tensorflow.schema import SCHEMA as TENSORFLOW
from ngraph_ir.saving.container import write_file

from .generator import random_program
from .guards import Guards
from .mutations import mutate_bytes, mutate_json, mutate_message, mutate_text
from .program import Built

_TESTS = Path(__file__).parents[1]
_SPARE_BYTES = 2**30
# What a call may raise: the inputs no longer fit, or the model is now too large.
_CALL_ERRORS = ng.GraphError, ng.AxisError, ng.OutOfRangeError, MemoryError


def _transformer(name="numpy"):
    return ng.transformers.make_transformer_factory(name, seed=0)()


def _damaged(rng, data, parse):
    """`parse` gives the message in `data`; it is None for text."""
    if rng.random() < 0.15:
        return mutate_bytes(rng, data)
    if parse is None:
        return mutate_text(rng, data)
    message = parse(data)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        mutate_message(rng, message)
    return message.SerializePartialToString()


def _open_and_run(path, arrays, **options):
    with contextlib.suppress(ModelError, MemoryError):
        model = load_model(path, transformer=_transformer(), **options)
        with contextlib.suppress(*_CALL_ERRORS):
            model(arrays)
            return True
    return False


@cache
def _cases(format):
    folders = sorted((_TESTS / "importers" / format / "cases").glob("*/io.npz"))
    return [path.parent for path in folders if not path.parent.name.startswith("net_")]


def _stored_case(rng, folder, format, schema, message):
    case = rng.choice(_cases(format))
    files = {path.name: path.read_bytes() for path in sorted(case.glob("*.pb*"))}
    name = rng.choice(list(files))
    parse = None if name.endswith("txt") else lambda data: schema.read(message, data)
    files[name] = _damaged(rng, files[name], parse)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    with np.load(case / "io.npz") as io:
        arrays = {key[3:]: io[key] for key in io if key.startswith("in:")}
        outputs = [key[4:] for key in io if key.startswith("out:")]
    return _open_and_run(folder / max(files), arrays, inputs=arrays, outputs=outputs)


def caffe2(rng, folder):
    return _stored_case(rng, folder, "caffe2", CAFFE2, "NetDef")


def tensorflow(rng, folder):
    return _stored_case(rng, folder, "tensorflow", TENSORFLOW, "GraphDef")


@cache
def _onnx_cases():
    """The `onnx` package's own node tests whose inputs are small arrays."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    found = []
    for case in cases:
        values, data = case.data_sets[0][0], case.model.SerializeToString()
        if all(isinstance(x, np.ndarray | np.generic) and x.size < 10_000 for x in values):
            names = [each.name for each in case.model.graph.input]
            found.append((data, dict(zip(names, values, strict=False))))
    return [case for case in found if len(case[0]) < 5000]


def onnx_model(rng, folder):
    data, arrays = rng.choice(_onnx_cases())
    (folder / "model.onnx").write_bytes(_damaged(rng, data, onnx.ModelProto.FromString))
    return _open_and_run(folder / "model.onnx", arrays)


def saved_graph(rng, folder, family="small"):
    """A random graph. Most changes come with checksums that fit, and some are run natively."""
    built, path = Built(random_program(rng.randrange(10**6), family)), folder / "graph"
    ng.save(path, ng.computation(built.results, *built.parameters), _transformer())
    if rng.random() < 0.15:
        path.write_bytes(mutate_bytes(rng, path.read_bytes()))
    else:
        with safe_open(path, "numpy") as file:
            keys, graph = file.keys(), json.loads(file.metadata()["ngraph_ir.graph"])
            tensors = {key: file.get_tensor(key) for key in keys}
        mutate_json(rng, graph["ops"] if rng.random() < 0.6 else graph)
        write_file(str(path), graph, tensors)
    with contextlib.suppress(ng.SavedFileError, MemoryError), Guards(at_end=True).installed():
        loaded = ng.load(path, _transformer("cpu" if rng.random() < 0.3 else "numpy"))
        if len(loaded.parameters) == len(built.parameters):
            with contextlib.suppress(*_CALL_ERRORS):
                loaded(*built.arguments(built))
                return True
    return False


FORMATS = {
    "caffe2": caffe2,
    "tensorflow": tensorflow,
    "onnx": onnx_model,
    "saved": saved_graph,
    **{
        family: partial(saved_graph, family=family)
        for family in ("counted", "linalg", "transforms", "everyday")
    },
}


@contextlib.contextmanager
def _memory_cap():
    before = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + _SPARE_BYTES, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def check_file(seed, format=None):
    """Whether the file of this seed still ran."""
    read = FORMATS[format or list(FORMATS)[seed % len(FORMATS)]]
    with TemporaryDirectory() as folder, _memory_cap(), mock.patch("os.fsync"):
        return read(random.Random(seed), Path(folder))
