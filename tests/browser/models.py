"""Small ONNX files with the structure and the names of real ones."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import ngraph_ir as ng
from ngraph_ir.cli import main
from ngraph_ir.importers import load_model


class File:
    """A node's output has the node's name."""

    def __init__(self):
        self.nodes, self.inputs, self.outputs, self.weights = [], [], [], []

    def input(self, name, *shape, dtype=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name, value):
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        return self

    def constant(self, name, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weight(self, name, *shape):
        values = np.random.default_rng(len(self.weights)).normal(0, 0.1, shape)
        return self.constant(name, values.astype(np.float32))

    def node(self, op_type, name, *inputs, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def graph(self):
        return helper.make_graph(self.nodes, "graph", self.inputs, self.outputs, self.weights)

    def saved(self, folder):
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(self.graph(), opset_imports=opsets), folder / "model.onnx")
        return folder / "model.onnx"

    def viewed(self, folder):
        """The page of the compiled model, with times."""
        assert main(["view", str(self.saved(folder)), "--output", str(folder / "page.html")]) == 0
        return folder / "page.html"

    def drawn(self, folder):
        """The page of the model as it was written."""
        ng.visualize(load_model(self.saved(folder)), folder / "page.html")
        return folder / "page.html"


def encoder():
    """MiniLM, with two layers."""
    file, shape = File(), ("batch_size", "sequence_length")
    names = "input_ids", "attention_mask", "token_type_ids"
    ids, mask, types = (file.input(name, *shape, dtype=TensorProto.INT64) for name in names)

    def looked_up(table, indices):
        weights = file.weight(f"{table}.weight", 30, 16)
        return file.node("Gather", f"/embeddings/{table}/Gather", weights, indices)

    def dense(scope, x):
        y = file.node("MatMul", f"{scope}/MatMul", x, file.weight(f"{scope}.weight", 16, 16))
        return file.node("Add", f"{scope}/Add", file.weight(f"{scope}.bias", 16), y)

    parts = looked_up("word_embeddings", ids), looked_up("token_type_embeddings", types)
    x = file.node("Add", "/embeddings/Add", *parts)
    mask = file.node("Unsqueeze", "/Unsqueeze", mask, file.constant("middle", [1, 2]))
    mask = file.node("Cast", "/Cast", mask, to=TensorProto.FLOAT)
    heads, whole = file.constant("heads", [0, 0, 2, 8]), file.constant("whole", [0, 0, 16])
    orders = {"query": [0, 2, 1, 3], "key": [0, 2, 3, 1], "value": [0, 2, 1, 3]}
    for layer in range(2):
        scope, turned = f"/encoder/layer.{layer}/attention", []
        for n, (role, order) in enumerate(orders.items()):
            y = file.node("Reshape", f"{scope}/Reshape_{n}", dense(f"{scope}/{role}", x), heads)
            turned.append(file.node("Transpose", f"{scope}/Transpose_{n}", y, perm=order))
        y = file.node("MatMul", f"{scope}/MatMul", *turned[:2])
        y = file.node("Softmax", f"{scope}/Softmax", file.node("Add", f"{scope}/Add", y, mask))
        y = file.node("MatMul", f"{scope}/MatMul_1", y, turned[2])
        y = file.node("Transpose", f"{scope}/Transpose_3", y, perm=[0, 2, 1, 3])
        y = dense(
            f"/encoder/layer.{layer}/output", file.node("Reshape", f"{scope}/Reshape_3", y, whole)
        )
        x = file.node("Add", f"/encoder/layer.{layer}/Add", y, x)
    return file.output("last_hidden_state", x)


def resnet():
    """The 16 blocks of ResNet-50, with names that have no scopes."""
    file = File()

    def conv(x, filters, channels, size):
        n = len(file.nodes)
        weights = file.weight(f"convolution.{n}.weight", filters, channels, size, size)
        return file.node("Conv", f"node_Conv_{n}", x, weights)

    def relu(x):
        return file.node("Relu", f"node_relu_{len(file.nodes)}", x)

    x = relu(conv(file.input("pixel_values", "batch", 3, 14, 14), 8, 3, 7))
    for n in range(16):
        y = conv(relu(conv(relu(conv(x, 8, 8, 1)), 8, 8, 1)), 8, 8, 1)
        x = relu(file.node("Add", f"node_add_{n}", x, y))
    x = file.node("ReduceMean", "node_mean", x, axes=[2, 3], keepdims=0)
    return file.output("logits", file.node("Gemm", "node_linear", x, file.weight("w", 8, 1000)))


def towers(count):
    """A scope that is far wider than a window, and starts at one side."""
    file = File()
    x = file.node("Relu", "/stem/Relu", file.input("x", 4))
    x = file.node("Exp", "/stem/Exp", x)
    start = file.node("Abs", "/wide/start", x)
    ends = [file.node("Sin", f"/wide/tower_number_{n}", x if n else start) for n in range(count)]
    return file.output("y", file.node("Sum", "/wide/Sum", *ends))


def tangle(seed):
    """Nodes in random scopes that read random nodes, so that scopes read each other both ways."""
    file, random = File(), np.random.default_rng(seed)
    values = [file.input(f"x{n}", 4) for n in range(3)]
    for n in range(40):
        scopes = [f"scope{number}" for number in random.integers(3, size=random.integers(4))]
        other = values[random.integers(len(values) - 1)]
        values.append(file.node("Add", "/".join([*scopes, f"n{n}"]), values[-1], other))
    return file.output("y", values[-1]).output("z", values[20])
