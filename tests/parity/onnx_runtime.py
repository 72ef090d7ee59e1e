"""One model on this importer and on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

from ngraph_ir.importers import load_model


def one_node(op, inputs, outputs=("y",), opset=20, stored=(), **attributes):
    """`inputs` are examples whose lengths stay as they are, or (example, shape) pairs."""
    declared, weights = [], []
    for name, value in inputs.items():
        example, shape = value if isinstance(value, tuple) else (value, np.shape(value))
        if name in stored:
            weights.append(onnx.numpy_helper.from_array(np.asarray(example), name))
        elif example is not None:
            kind = onnx.helper.np_dtype_to_tensor_dtype(example.dtype)
            declared.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    domain, _, op = op.rpartition(".")
    names = ["" if value is None else name for name, value in inputs.items()]
    node = onnx.helper.make_node(op, names, outputs, domain=domain, **attributes)
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = onnx.helper.make_graph([node], "g", declared, results, weights)
    opsets = [onnx.helper.make_opsetid(*each) for each in {"": 20, domain: opset}.items()]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def assert_agree(model, *feeds, atol=1e-5, rtol=1e-5, optimised=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    net = load_model(model)
    for arrays in feeds:
        for actual, expected in zip(net(arrays).values(), session.run(None, arrays), strict=True):
            np.testing.assert_allclose(actual, expected, rtol, atol, strict=True)
    stats = net.computation(feeds[-1]).stats
    assert stats.compiles == 1, stats.recompiled_because
