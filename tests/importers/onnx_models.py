"""Small ONNX models for the tests."""

import re

import numpy as np
import onnx
from onnx import numpy_helper

LEFT_OUT = "left_out_"


def _leave_out(graph):
    for node in graph.node:
        node.input[:] = ["" if name == LEFT_OUT else name for name in node.input]
        for attribute in node.attribute:
            _leave_out(attribute.g)


def parse(text, opset=18, **weights):
    """From ONNX's own text syntax, in which the domain `local` holds functions."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n'
    # Older parsers cannot read "", the name of an input that is left out.
    model = onnx.parser.parse_model(header + re.sub(r'(?<=[( ])""(?=[,)])', LEFT_OUT, text))
    for graph in model.graph, *model.functions:
        _leave_out(graph)
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def resnet():
    return parse(
        """resnet (float[batch, 3, 32, 32] image) => (float[batch, 5] logits) {
            a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, stem)
            b = BatchNormalization (a, scale, bias, mean, variance)
            c = Relu (b)
            d = Conv <auto_pad = "SAME_UPPER"> (c, block)
            e = Add (c, d)
            f = Relu (e)
            g = GlobalAveragePool (f)
            pooled = Flatten (g)
            logits = Gemm <transB = 1> (pooled, classes)
        }""",
        stem=normal(32, 3, 3, 3) / 3,
        scale=normal(32) / 9 + 1,
        bias=normal(32, seed=1),
        mean=normal(32, seed=2) / 9,
        variance=normal(32, seed=3) ** 2 + 1,
        block=normal(32, 32, 3, 3) / 9,
        classes=normal(5, 32),
    )


def attention():
    """With the shape arithmetic that exporters write for free lengths."""
    return parse(
        """attention (int64[batch, sequence] ids) => (float[batch, sequence, 8] y) {
            shape = Shape (ids)
            count = Slice (shape, one, two)
            places = Slice (positions, zero, count, zero)
            words = Gather (table, ids)
            x = Add (words, places)
            by_head = Concat <axis = 0> (shape, heads)
            split = Reshape (x, by_head)
            q = Transpose <perm = [0, 2, 1, 3]> (split)
            k = Transpose <perm = [0, 2, 3, 1]> (split)
            scores = MatMul (q, k)
            square = Concat <axis = 0> (count, count)
            blocked = ConstantOfShape <value = float[1] {-1e9}> (square)
            first = Squeeze (one)
            mask = Trilu (blocked, first)
            masked = Add (scores, mask)
            weights = Softmax (masked)
            mixed = MatMul (weights, q)
            back = Transpose <perm = [0, 2, 1, 3]> (mixed)
            rows = Reshape (back, by_row)
            projected = Gemm (rows, out)
            whole = Shape (x)
            y = Reshape (projected, whole)
        }""",
        table=normal(11, 8),
        positions=normal(9, 8),
        out=normal(8, 8),
        **{"zero": [0], "one": [1], "two": [2], "heads": [2, -1], "by_row": [-1, 8]},
    )


def by_rate():
    """As in a voice detector, the sample rate chooses a net, and each takes its own length."""
    return parse(
        """detect (float[n, samples] x, int64 rate) => (float[n, 1] y)
            <int64 high = {16000}, float[4, 1] fast = {1, 2, 3, 4}, float[2, 1] slow = {5, 6}> {
            is_high = Equal (rate, high)
            y = If (is_high) <then_branch = a () => (float[n, 1] p) { p = MatMul (x, fast) },
                              else_branch = b () => (float[n, 1] q) { q = MatMul (x, slow) }>
        }"""
    )
