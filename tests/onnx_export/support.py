"""Exports a graph, has ONNX's checker read the file, and runs it in ONNX Runtime."""

import ctypes
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

import ngraph_ir as ng
from ngraph_ir.importers import load_model

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


class Exported:
    """Called with an array for each input, it gives the list of outputs."""

    def __init__(self, path):
        self.path, self.proto = path, onnx.load(path)
        if self.proto.opset_import[0].version <= onnx.defs.onnx_opset_version():
            onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs = [each.name for each in self.proto.graph.input]
        self.outputs = [each.name for each in self.proto.graph.output]

    def __call__(self, *arrays):
        arrays = [np.array(x, order="C") for x in arrays]
        fed = dict(zip(self.inputs, map(_given, arrays), strict=True))
        return list(map(_taken, self._session.run_with_ort_values(self.outputs, fed)))

    def imported(self, transformer="numpy"):
        """The same function, by importing the file again."""
        factory = ng.transformers.make_transformer_factory(transformer)
        model = load_model(self.path, transformer=factory())
        return lambda *arrays: list(model(dict(zip(self.inputs, arrays, strict=True))).values())

    @property
    def ops(self):
        return Counter(node.op_type for node in _nodes(self.proto.graph))

    def shape(self, name):
        graph = self.proto.graph
        (found,) = [each for each in (*graph.input, *graph.output) if each.name == name]
        return [dim.dim_param or dim.dim_value for dim in found.type.tensor_type.shape.dim]


def exported(folder, results, *parameters, transformer=None):
    graph = ng.computation(results, *parameters) if parameters else results
    ng.export_onnx(folder / "model.onnx", graph, transformer)
    return Exported(folder / "model.onnx")


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _given(array):
    if array.dtype != BFLOAT16:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    bits = array.view(np.uint16)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)


def _taken(value):
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    content = ctypes.string_at(value.data_ptr(), 2 * int(np.prod(value.shape())))
    return np.frombuffer(content, BFLOAT16).reshape(value.shape())


def assert_agrees(folder, results, inputs, *calls, transformer=None, tolerance=1e-5):
    """Gives the model, once it matches the `numpy` transformer on each call's arrays.

    Unless a transformer is given, all state gets other values than it starts with.
    """
    results = list(results) if isinstance(results, list | tuple) else [results]
    if transformer is None:
        transformer = ng.transformers.make_transformer_factory("numpy")()
        for seed, tensor in enumerate(op for op in ng.Op.ordered_ops(results) if op._is_state):
            old = transformer.get(tensor)
            noise = np.random.default_rng(seed).uniform(-0.2, 0.2, old.shape)
            transformer.set(tensor, (old + noise).astype(old.dtype))
    reference = transformer.computation(results, *inputs)
    model = exported(folder, reference)
    for run in model, model.imported():
        for arrays in calls:
            for actual, expected in zip(run(*arrays), reference(*arrays), strict=True):
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
                actual, expected = actual.astype(float), expected.astype(float)
                scale = abs(expected[np.isfinite(expected)]).max(initial=0)
                np.testing.assert_allclose(actual, expected, 0, tolerance * scale)
    return model


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)
