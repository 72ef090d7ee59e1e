"""Write the Caffe2 conformance cases; real Caffe2 computes every expected value.

Needs Python 3.8 and the Caffe2 that is bundled with torch 1.10:

    pip install torch==1.10.2 protobuf==3.20.3 numpy==1.23.5 future six
    python generate.py OUTPUT_DIR

Each case is seeded by its name and gets one folder:

    predict_net.pb  the forward net
    init_net.pb     its weights (absent if it has none)
    io.npz          in:<blob>, out:<blob> and sometimes grad:<blob>, which is
                    d(sum of the first out: entry)/d(blob)
    case.json       the forward net's operator types, rtol and atol
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import core, workspace

VALID, SAME, CAFFE = 1, 2, 3  # legacy_pad
FLOAT, INT32, INT64 = 1, 2, 10  # TensorProto.DataType
FILLS = {
    "float32": "GivenTensorFill",
    "int32": "GivenTensorIntFill",
    "int64": "GivenTensorInt64Fill",
}


# Operand descriptions. X, POS, IDX and FED are fed at run time; W, WPOS and K are weights.
def X(*shape, scale=1.0):
    return lambda c: c.input(scale * c.rng.randn(*shape))


def POS(*shape, low=0.3, high=2.0):
    return lambda c: c.input(c.rng.uniform(low, high, shape))


def IDX(limit, *shape, dtype="int32"):
    return lambda c: c.input(c.rng.randint(0, limit, shape).astype(dtype))


def FED(values, dtype="int32"):
    return lambda c: c.input(np.array(values, dtype))


def W(*shape):
    return lambda c: c.weight(c.rng.randn(*shape) * np.sqrt(2 / max(np.prod(shape[1:]), 4)))


def WPOS(*shape):
    return lambda c: c.weight(c.rng.uniform(0.5, 1.5, shape))


def K(values, dtype="int32"):
    return lambda c: c.weight(np.array(values, dtype))


def narrow(array):
    array = np.asarray(array)
    return array.astype("float32") if array.dtype == "float64" else array


class Case:
    """A net under construction. Operators run as they are added, so shapes are known."""

    root = None

    def __init__(self, name):
        workspace.ResetWorkspace()
        self.name = name
        self.rng = np.random.RandomState(zlib.crc32(name.encode()))
        self.net = caffe2_pb2.NetDef(name=name)
        self.init = caffe2_pb2.NetDef(name=name + "_init")
        self.inputs = {}

    def __getitem__(self, blob):
        return workspace.FetchBlob(blob)

    def input(self, array, name=None):
        name = name or f"x{len(self.inputs)}"
        self.inputs[name] = narrow(array)
        workspace.FeedBlob(name, self.inputs[name])
        self.net.external_input.append(name)
        return name

    def weight(self, array, name=None):
        array, name = narrow(array), name or f"w{len(self.init.op)}"
        self.init.op.append(
            core.CreateOperator(
                FILLS[array.dtype.name],
                [],
                [name],
                shape=array.shape,
                values=array.ravel().tolist(),
            )
        )
        workspace.RunOperatorOnce(self.init.op[-1])
        self.net.external_input.append(name)
        return name

    def op(self, kind, operands, out=1, **args):
        """Add an operator; `out` is a count or a list of names. Returns its first output."""
        operands = [x(self) if callable(x) else x for x in operands]
        if isinstance(out, int):
            out = [f"{kind.lower()}{len(self.net.op)}" + (f"_{i}" if i else "") for i in range(out)]
        self.net.op.append(core.CreateOperator(kind, operands, out, **args))
        workspace.RunOperatorOnce(self.net.op[-1])
        return out[0]

    def image(self, n, channels, h, w):
        """An input with coarse structure, so that samples still differ after pooling."""
        coarse = np.kron(self.rng.randn(n, channels, 2, 2), np.ones((h, w)))[:, :, ::2, ::2]
        return self.input(0.7 * (coarse + self.rng.randn(n, channels, h, w)), "data")

    def conv(self, x, channels, kernel, bias=True, **args):
        w = W(channels, self[x].shape[1] // args.get("group", 1), kernel, kernel)
        b = [K(0.1 * self.rng.randn(channels), "float32")] if bias else []
        return self.op("Conv", [x, w, *b], kernel=kernel, **args)

    def fc(self, x, width):
        b = K(0.1 * self.rng.randn(width), "float32")
        return self.op("FC", [x, W(width, self[x][0].size), b])

    def relu(self, x):
        return self.op("Relu", [x], [x])

    def bn(self, x):
        """Inference batch norm whose statistics are close to those of the activations."""
        value = self[x]
        n = value.shape[1]
        mean = self.weight(value.mean((0, 2, 3)) + 0.1 * self.rng.randn(n))
        var = self.weight((value.var((0, 2, 3)) + 0.05) * self.rng.uniform(0.8, 1.2, n))
        return self.op("SpatialBN", [x, WPOS(n), W(n), mean, var], is_test=1, epsilon=1e-3)

    def conv_bn(self, x, channels, kernel, **args):
        return self.bn(self.conv(x, channels, kernel, bias=False, pad=kernel // 2, **args))

    def classify(self, logits, grad=()):
        """Finish a whole net with a softmax, scaled so that it is not saturated."""
        scaled = self.op("Scale", [logits], scale=float(1 / self[logits].std()))
        self.save([self.op("Softmax", [scaled], ["prob"]), logits], grad, rtol=1e-3, atol=3e-5)

    def run(self, net):
        workspace.ResetWorkspace()
        workspace.RunNetOnce(self.init)
        for name, array in self.inputs.items():
            workspace.FeedBlob(name, array)
        workspace.RunNetOnce(net)

    def gradients(self, output, blobs):
        net = core.Net(self.net)
        grads = net.AddGradientOperators({output: net.ConstantFill([output], "ones", value=1.0)})
        self.run(net)
        for blob in blobs:
            if isinstance(grads[blob], core.GradientSlice):
                dense = np.zeros_like(self[blob])
                np.add.at(dense, self[grads[blob].indices], self[grads[blob].values])
                yield blob, dense
            else:
                yield blob, self[grads[blob]]

    def save(self, outputs, grad=(), rtol=1e-4, atol=1e-5, constant=False):
        if grad and self[outputs[0]].size > 1:
            # A plain sum would hide errors (that of a softmax is constant), so weight it.
            mask = self.weight(self.rng.randn(*self[outputs[0]].shape), "mask")
            outputs = [self.op("Mul", [outputs[0], mask], ["weighted"]), *outputs]
        self.net.external_output.extend(outputs)
        self.run(self.net)
        expected = {f"out:{blob}": self[blob] for blob in outputs}
        if grad:
            expected.update((f"grad:{b}", g) for b, g in self.gradients(outputs[0], grad))
        for key, value in expected.items():
            if value.dtype.kind == "f" and not constant:
                spread = value.std() if value.size > 1 else abs(value).max()
                assert np.isfinite(value).all() and spread > 200 * atol, (self.name, key, spread)

        folder = self.root / self.name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "predict_net.pb").write_bytes(self.net.SerializeToString())
        if self.init.op:
            (folder / "init_net.pb").write_bytes(self.init.SerializeToString())
        fed = {f"in:{name}": array for name, array in self.inputs.items()}
        np.savez_compressed(folder / "io.npz", **fed, **expected)
        meta = {"ops": sorted({op.type for op in self.net.op}), "rtol": rtol, "atol": atol}
        (folder / "case.json").write_text(json.dumps(meta) + "\n")


class FoldedCase(Case):
    """Batch norm as AffineChannel: Caffe2's gradient of SpatialBN is wrong when is_test=1."""

    def bn(self, x):
        mean, std = self[x].mean((0, 2, 3)), self[x].std((0, 2, 3)) + 0.1
        return self.op("AffineChannel", [x, self.weight(1 / std), self.weight(-mean / std)])


def one(name, kind, operands, out=1, check=None, grad=(), **args):
    """A one-operator case: compare its first `check` outputs, differentiate operands `grad`."""
    c = Case(name)
    c.op(kind, operands, out, **args)
    op = c.net.op[0]
    c.save(list(op.output)[:check], [op.input[i] for i in grad], constant=kind == "ConstantFill")


def fills():
    values = np.sin(np.arange(24.0)).tolist()
    one("fill_float", "GivenTensorFill", [], shape=[2, 3, 4], values=values)
    one("fill_int", "GivenTensorIntFill", [], shape=[2, 3], values=[5, -7, 0, 100, -100, 16777217])
    one("fill_int64", "GivenTensorInt64Fill", [], shape=[3], values=[2**40 + 1, -3, 9])
    one("fill_constant", "ConstantFill", [], shape=[4, 3], value=0.37, run_once=0)
    one("fill_constant_int", "ConstantFill", [], shape=[5], value=7, dtype=INT32)
    one("fill_constant_like", "ConstantFill", [X(2, 3)], value=-1.5, extra_shape=[2])
    one(
        "fill_constant_input_as_shape",
        "ConstantFill",
        [K([3, 2], "int64")],
        value=2.5,
        input_as_shape=1,
    )

    c = Case("fill_feeds_fc")
    x = c.op("GivenTensorFill", [], ["X"], shape=[4, 6], values=c.rng.randn(24), name="X")
    w = c.op("GivenTensorFill", [], ["W"], shape=[5, 6], values=c.rng.randn(30), name="W")
    b = c.op("ConstantFill", [], ["b"], shape=[5], value=1.0, run_once=0, name="b")
    c.save([c.op("FC", [x, w, b], ["Y"], name="Y")])


def linear():
    one("fc", "FC", [X(4, 6), W(5, 6), W(5)])
    one("fc_flattens_4d", "FC", [X(2, 3, 2, 4), W(5, 24), W(5)])
    one("fc_axis", "FC", [X(2, 3, 4), W(5, 4), W(5)], axis=2)
    one("fc_axis_w", "FC", [X(2, 6), W(1, 1, 5, 6), W(5)], axis_w=3)
    one("fc_transposed", "FCTransposed", [X(4, 6), W(6, 5), W(5)])
    one("matmul", "MatMul", [X(3, 4), X(4, 5)])
    one("matmul_trans_both", "MatMul", [X(4, 3), X(5, 4)], trans_a=1, trans_b=1)
    one("batch_matmul_trans_b", "BatchMatMul", [X(2, 3, 4), X(2, 5, 4)], trans_b=1)
    one("batch_matmul_broadcast", "BatchMatMul", [X(2, 3, 2, 4), X(4, 5)], broadcast=1)
    one("dot_product", "DotProduct", [X(4, 6), X(4, 6)])


def convolutions():
    x, w, b = X(2, 3, 8, 9), W(4, 3, 3, 3), W(4)
    one("conv", "Conv", [x, w, b], kernel=3)
    one("conv_no_bias_stride_pad", "Conv", [x, w], kernel=3, stride=2, pad=1)
    one(
        "conv_hw_args",
        "Conv",
        [x, W(4, 3, 2, 3), b],
        kernel_h=2,
        kernel_w=3,
        stride_h=2,
        stride_w=1,
    )
    one(
        "conv_list_args",
        "Conv",
        [x, W(4, 3, 3, 2), b],
        kernels=[3, 2],
        strides=[1, 2],
        pads=[0, 1, 2, 3],
        dilations=[1, 2],
        group=1,
    )
    one("conv_pad_tlbr", "Conv", [x, w, b], kernel=3, pad_t=2, pad_l=0, pad_b=1, pad_r=3)
    one("conv_dilation", "Conv", [x, w, b], kernel=3, dilation=2, pad=2)
    one("conv_group", "Conv", [X(2, 6, 6, 7), w, b], kernel=3, group=2)
    one(
        "conv_depthwise", "Conv", [X(2, 4, 7, 6), W(4, 1, 3, 3)], kernel=3, group=4, pad=1, stride=2
    )
    one("conv_depth_multiplier", "Conv", [x, W(6, 1, 3, 3), W(6)], kernel=3, group=3)
    one("conv_legacy_same", "Conv", [x, w, b], kernel=3, stride=2, legacy_pad=SAME)
    one("conv_legacy_valid", "Conv", [x, w, b], kernel=3, stride=2, legacy_pad=VALID)
    one("conv_nhwc", "Conv", [X(2, 7, 6, 3), W(4, 2, 2, 3), b], kernel=2, pad=1, order="NHWC")
    one(
        "conv_nhwc_group",
        "Conv",
        [X(2, 6, 5, 4), W(6, 3, 3, 2), W(6)],
        kernel=3,
        group=2,
        order="NHWC",
    )
    one("conv_1d", "Conv", [X(2, 3, 11), W(4, 3, 3), b], kernels=[3], strides=[2], pads=[1, 2])
    one(
        "conv_3d",
        "Conv",
        [X(1, 2, 4, 5, 6), W(4, 2, 2, 3, 2), b],
        kernels=[2, 3, 2],
        strides=[1, 2, 2],
        pads=[0, 1, 1, 1, 0, 1],
    )
    one(
        "conv_engine_hints",
        "Conv",
        [x, w, b],
        kernel=3,
        engine="CUDNN",
        exhaustive_search=1,
        ws_nbytes_limit=1 << 26,
        order="NCHW",
    )

    x, w = X(2, 3, 4, 5), W(3, 4, 3, 3)
    one("deconv", "ConvTranspose", [x, w, b], kernel=3)
    one("deconv_stride_pad_adj", "ConvTranspose", [x, w, b], kernel=3, stride=2, pad=1, adj=1)
    one(
        "deconv_list_args",
        "ConvTranspose",
        [x, W(3, 2, 2, 3)],
        kernels=[2, 3],
        strides=[2, 3],
        pads=[0, 1, 1, 2],
        adjs=[0, 2],
    )
    one(
        "deconv_group",
        "ConvTranspose",
        [X(2, 4, 3, 4), W(4, 3, 2, 2), W(6)],
        kernel=2,
        stride=2,
        group=2,
    )
    one(
        "deconv_nhwc",
        "ConvTranspose",
        [X(2, 4, 5, 3), W(3, 2, 2, 4), b],
        kernel=2,
        stride=2,
        order="NHWC",
    )


def pooling():
    x = X(2, 3, 8, 9)
    for name, kind in ("maxpool", "MaxPool"), ("avgpool", "AveragePool"):
        one(name, kind, [x], kernel=3, stride=2)
        one(name + "_pad", kind, [x], kernel=3, stride=2, pad=1)
        one(name + "_list_args", kind, [x], kernels=[2, 3], strides=[1, 2], pads=[0, 1, 1, 2])
        one(name + "_global", kind, [x], global_pooling=1)
        one(name + "_caffe_ceil", kind, [x], kernel=3, stride=2, pad=0, legacy_pad=CAFFE)
        one(name + "_legacy_same", kind, [x], kernel=3, stride=2, legacy_pad=SAME)
        one(name + "_nhwc", kind, [X(2, 7, 6, 3)], kernel=3, stride=2, pad=1, order="NHWC")
    one("maxpool_default_stride", "MaxPool", [x], kernel=2)
    one(
        "maxpool_negative_padded",
        "MaxPool",
        [POS(1, 2, 6, 6, low=-3, high=-1)],
        kernel=3,
        stride=2,
        pad_t=0,
        pad_l=0,
        pad_b=1,
        pad_r=1,
    )
    one(
        "maxpool_caffe_drops_last",
        "MaxPool",
        [X(1, 2, 5, 6)],
        kernel=2,
        stride=2,
        pad=1,
        legacy_pad=CAFFE,
    )
    one("maxpool_3d", "MaxPool", [X(1, 2, 4, 5, 6)], kernels=[2, 2, 3], strides=[2, 1, 2])
    one("avgpool_1d", "AveragePool", [X(2, 3, 10)], kernels=[3], strides=[2], pads=[1, 1])
    one("avgpool_include_pad", "AveragePool", [x], kernel=3, stride=2, pad=1, count_include_pad=1)
    one(
        "avgpool_global_kernel_zero",
        "AveragePool",
        [x],
        global_pooling=1,
        kernel=0,
        stride=1,
        pad=0,
        legacy_pad=CAFFE,
    )


def normalisation():
    x, stats = X(2, 5, 3, 4), [WPOS(5), W(5), W(5), WPOS(5)]
    one("bn", "SpatialBN", [x, *stats], is_test=1)
    one(
        "bn_nhwc_epsilon",
        "SpatialBN",
        [X(2, 3, 4, 5), *stats],
        is_test=1,
        epsilon=0.1,
        order="NHWC",
    )
    one(
        "bn_training",
        "SpatialBN",
        [x, *stats],
        ["y", "w2", "w3", "mean", "inv_std"],
        is_test=0,
        momentum=0.8,
    )
    one("lrn", "LRN", [X(2, 7, 3, 4, scale=2)], 2, 1, size=5, alpha=0.5, beta=0.75, bias=2.0)
    one("lrn_nhwc", "LRN", [X(2, 3, 4, 6, scale=2)], size=3, alpha=0.3, beta=0.5, order="NHWC")
    one("instance_norm", "InstanceNorm", [x, WPOS(5), W(5)], epsilon=0.01)
    one("group_norm", "GroupNorm", [X(2, 6, 3, 4), WPOS(6), W(6)], 3, 1, group=3, epsilon=0.01)
    one("layer_norm", "LayerNorm", [X(3, 4, 5)], 3, epsilon=0.01)
    one(
        "layer_norm_affine",
        "LayerNorm",
        [X(2, 3, 6), WPOS(6), W(6)],
        3,
        1,
        axis=-1,
        elementwise_affine=1,
    )
    one("affine_channel", "AffineChannel", [x, W(5), W(5)])
    one("normalize", "Normalize", [X(2, 3, 4)], axis=1)


def activations_and_losses():
    x = X(2, 3, 4, scale=1.5)
    for kind in "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Exp", "Abs", "Negative", "Sqr":
        one(kind.lower(), kind, [x])
    one("log", "Log", [POS(3, 4)])
    one("sqrt", "Sqrt", [POS(3, 4)])
    one("elu", "Elu", [x], alpha=0.7)
    one("prelu", "PRelu", [X(2, 3, 4, 3), W(3)])
    one("prelu_shared_slope", "PRelu", [X(2, 3, 4, 3), W(1)])
    one("clip", "Clip", [x], min=-0.5, max=1.0)
    one("scale", "Scale", [x], scale=-2.5)
    one("softmax_flattens", "Softmax", [x])
    one("softmax_axis", "Softmax", [X(2, 3, 2, 4)], axis=2)
    one("softmax_large_logits", "Softmax", [POS(3, 5, low=1000, high=1003)])
    one("dropout_is_test", "Dropout", [x], 2, 1, is_test=1, ratio=0.3)
    logits, labels = X(6, 5), IDX(5, 6)
    one("label_cross_entropy", "LabelCrossEntropy", [POS(6, 5, low=0.05, high=1), labels])
    one("averaged_loss", "AveragedLoss", [POS(32)])
    one("softmax_with_loss", "SoftmaxWithLoss", [logits, labels], 2)
    one("softmax_with_loss_weighted", "SoftmaxWithLoss", [logits, labels, POS(6)], 2, scale=0.5)
    one("squared_l2_distance", "SquaredL2Distance", [X(4, 3, 2), X(4, 3, 2)])
    one(
        "sigmoid_cross_entropy", "SigmoidCrossEntropyWithLogits", [logits, POS(6, 5, low=0, high=1)]
    )


def arithmetic():
    x = X(2, 3, 4, 3)
    one("sum", "Sum", [X(2, 10), X(2, 10), X(2, 10)])
    one("max", "Max", [X(3, 4), X(3, 4), X(3, 4)])
    one("weighted_sum", "WeightedSum", [X(3, 4), W(1), X(3, 4), W(1)])
    one("add_legacy_axis", "Add", [x, W(3)], broadcast=1, axis=1)
    one("add_numpy_both_sides", "Add", [X(2, 1, 4), X(3, 1)])
    one("add_int", "Add", [IDX(100, 3, 4), IDX(100, 3, 4)])
    one("sub_legacy_suffix", "Sub", [x, X(4, 3)], broadcast=1)
    one("mul_legacy_middle", "Mul", [x, X(3, 4)], broadcast=1, axis=1)
    one("mul_legacy_trailing_ones", "Mul", [x, X(2, 3, 1, 1)], broadcast=1, axis=0)
    one("div_legacy_scalar", "Div", [x, WPOS(1)], broadcast=1)
    one("div_numpy", "Div", [X(3, 1), POS(2, 3, 4)])
    one("div_int_truncates", "Div", [FED([7, -7, 7, -7, 9]), FED([2, 2, -2, -2, 3])])
    one("pow_exponent", "Pow", [POS(3, 4)], exponent=-1.5)
    one("pow_legacy_axis", "Pow", [POS(3, 4), X(3)], broadcast=1, axis=0)
    one("greater_than", "GT", [X(3, 4), X(4)], broadcast=1)
    one("cast_float_to_int", "Cast", [X(3, 4, scale=4)], to=INT32)
    one("cast_int_to_float", "Cast", [IDX(50, 3, 4, dtype="int64")], to=FLOAT)

    x = X(2, 3, 4)
    one("reduce_sum", "ReduceSum", [x], axes=[0, 2])
    one("reduce_mean_all", "ReduceMean", [POS(2, 3, 4)], keepdims=0)
    one("reduce_max", "ReduceMax", [x], axes=[1], keepdims=0)
    one("reduce_front_sum", "ReduceFrontSum", [x], num_reduce_dim=2)
    one("reduce_back_mean", "ReduceBackMean", [x])
    one("sum_elements_average", "SumElements", [POS(3, 4)], average=1)
    one("argmax", "ArgMax", [x], axis=1)


def shapes():
    x, image = X(2, 3, 4), X(2, 3, 4, 5)
    one("nchw2nhwc", "NCHW2NHWC", [image])
    one("nhwc2nchw", "NHWC2NCHW", [image])
    one("concat_default_axis", "Concat", [x, X(2, 1, 4), X(2, 2, 4)], 2)
    one("concat_order_nhwc", "Concat", [image, X(2, 3, 4, 2)], 2, 1, order="NHWC")
    one("concat_add_axis", "Concat", [X(3, 4), X(3, 4)], 2, 1, axis=1, add_axis=1)
    one("split_equal", "Split", [X(2, 6, 4)], 3)
    one("split_sizes", "Split", [x], 2, axis=2, split=[1, 3])
    one("reshape_zero_and_infer", "Reshape", [image], 2, shape=[0, -1, 5])
    one("reshape_shape_blob", "Reshape", [x, K([4, -1], "int64")], 2, 1)
    one("flatten", "Flatten", [image])
    one("flatten_axis", "Flatten", [image], axis=3)
    one("transpose_default", "Transpose", [x])
    one("transpose_axes", "Transpose", [image], axes=[1, 3, 0, 2])
    one("squeeze", "Squeeze", [X(1, 3, 1, 4, 1)], dims=[0, 2])
    one("expand_dims", "ExpandDims", [X(3, 4)], dims=[0, 3])
    one("slice_negative_ends", "Slice", [X(3, 5, 6)], starts=[0, 1, 0], ends=[-1, -2, -1])
    one("slice_blobs", "Slice", [X(3, 7), K([0, -4]), K([-1, 6])])
    one("tile", "Tile", [x], tiles=2, axis=1)
    one("channel_shuffle", "ChannelShuffle", [X(2, 6, 2, 3)], group=2, kernel=1)
    one("resize_nearest", "ResizeNearest", [image], height_scale=2.0, width_scale=2.0)
    one("resize_nearest_fractional", "ResizeNearest", [image], height_scale=1.5, width_scale=0.5)
    one("pad_constant", "PadImage", [image], pad_t=1, pad_l=0, pad_b=2, pad_r=3, value=0.5)
    one("pad_reflect", "PadImage", [image], pad=2, mode="reflect")
    one("pad_edge_nhwc", "PadImage", [image], pads=[1, 2, 0, 1], mode="edge", order="NHWC")
    one("copy", "Copy", [x])
    one("gather", "Gather", [W(7, 3), IDX(7, 2, 4)])
    one("batch_gather", "BatchGather", [X(2, 6, 3), K([4, 0, 4, 5])])
    ids, lengths = IDX(10, 9, dtype="int64"), FED([2, 0, 4, 3])
    one("sparse_lengths_sum", "SparseLengthsSum", [W(10, 4), ids, lengths])
    one("sparse_lengths_mean", "SparseLengthsMean", [W(10, 4), ids, lengths])
    one("sparse_lengths_weighted_sum", "SparseLengthsWeightedSum", [W(10, 4), X(9), ids, lengths])


def blob_handling():
    c = Case("blobs_in_place")
    y = c.fc(X(3, 5)(c), 4)
    before = c.op("Tanh", [y])
    c.op("Add", [c.relu(y), before], [y])
    c.save([c.op("Scale", [y], [y], scale=3.0), before])

    c = Case("blobs_name_reused_with_new_shape")
    c.op("Sigmoid", [X(2, 6)], ["gpu_0/tmp"])
    first = c.fc("gpu_0/tmp", 3)
    c.op("Transpose", [first], ["gpu_0/tmp"])
    c.save(["gpu_0/tmp", first])

    c = Case("blobs_init_net_stubs_the_input")
    c.init.op.append(core.CreateOperator("ConstantFill", [], ["data"], shape=[1]))
    c.save([c.conv(c.image(2, 3, 5, 5), 2, 3)])

    c = Case("blobs_old_shape_restores")
    c.op("Reshape", [X(2, 3, 4)], ["flat", "old"], shape=[-1, 4])
    c.save([c.op("Reshape", [c.op("Softmax", ["flat"]), "old"], 2)])


def gradients():
    x, image = X(3, 4), X(2, 4, 6, 7)
    one("grad_fc", "FC", [X(3, 2, 3), W(4, 6), W(4)], grad=[0, 1, 2])
    one(
        "grad_conv",
        "Conv",
        [image, W(6, 2, 3, 3), W(6)],
        grad=[0, 1, 2],
        kernel=3,
        stride=2,
        pads=[1, 0, 1, 2],
        group=2,
    )
    one(
        "grad_deconv",
        "ConvTranspose",
        [X(2, 3, 3, 4), W(3, 2, 3, 3), W(2)],
        grad=[0, 1, 2],
        kernel=3,
        stride=2,
        pad=1,
    )
    one("grad_maxpool", "MaxPool", [image], grad=[0], kernel=3, stride=2, pad=1)
    one("grad_avgpool", "AveragePool", [image], grad=[0], kernel=3, stride=2, pad=1)
    one(
        "grad_bn_training",
        "SpatialBN",
        [image, WPOS(4), W(4), W(4), WPOS(4)],
        ["y", "w2", "w3", "mean", "inv_std"],
        1,
        grad=[0, 1, 2],
        is_test=0,
    )
    one("grad_lrn", "LRN", [image], 2, 1, grad=[0], size=3, alpha=0.6, beta=0.75, bias=1.0)
    one("grad_layer_norm", "LayerNorm", [X(3, 6)], 3, 1, grad=[0])
    one("grad_prelu", "PRelu", [image, W(4)], grad=[0, 1])
    one("grad_softmax", "Softmax", [x], grad=[0])
    one("grad_mul_legacy", "Mul", [X(2, 3, 4), X(3)], grad=[0, 1], broadcast=1, axis=1)
    one("grad_div_numpy", "Div", [X(2, 1, 4), POS(3, 1)], grad=[0, 1])
    one("grad_batch_matmul", "BatchMatMul", [X(2, 4, 3), X(2, 4, 5)], grad=[0, 1], trans_a=1)
    one("grad_gather_repeats", "Gather", [W(5, 3), FED([1, 4, 1, 0, 1])], grad=[0])
    one("grad_pad_reflect", "PadImage", [X(1, 2, 4, 5)], grad=[0], pad=2, mode="reflect")

    c = Case("grad_stop_gradient")
    frozen = c.op("StopGradient", [c.op("Tanh", [x])])
    c.save([c.op("Mul", [frozen, "x0"])], ["x0"])

    c = Case("grad_softmax_with_loss")
    c.op("SoftmaxWithLoss", [X(5, 4), IDX(4, 5)], ["prob", "loss"])
    c.save(["loss", "prob"], ["x0"])

    c = Case("grad_mlp_loss")
    prob = c.op("Softmax", [c.fc(c.relu(c.fc(X(6, 8)(c), 7)), 4)])
    loss = c.op("AveragedLoss", [c.op("LabelCrossEntropy", [prob, IDX(4, 6)])])
    c.save([loss, prob], ["x0", "w0", "w1", "w2", "w3"])


def lenet(name, grad=()):
    c = Case(name)
    y = c.op("MaxPool", [c.conv(c.image(2, 1, 28, 28), 6, 5)], kernel=2, stride=2)
    y = c.op("MaxPool", [c.conv(y, 12, 5)], kernel=2, stride=2)
    c.classify(c.fc(c.relu(c.fc(y, 24)), 10), grad)


def resnet(name, grad=()):
    c = FoldedCase(name) if grad else Case(name)
    y = c.relu(c.conv_bn(c.image(2, 3, 32, 32), 8, 7, stride=2))
    y = c.op("MaxPool", [y], kernel=3, stride=2, pad=1)
    for width, stride in (16, 1), (16, 1), (32, 2), (32, 1):
        z = c.relu(c.conv_bn(y, width // 4, 1))
        z = c.conv_bn(c.relu(c.conv_bn(z, width // 4, 3, stride=stride)), width, 1)
        skip = y if c[y].shape == c[z].shape else c.conv_bn(y, width, 1, stride=stride)
        y = c.relu(c.op("Sum", [z, skip], [z]))
    c.classify(c.fc(c.op("AveragePool", [y], kernel=4, stride=1), 10), grad)


def whole_nets():
    ceil_pool = {"kernel": 3, "stride": 2, "pad": 0, "order": "NCHW", "legacy_pad": CAFFE}
    lrn = {"size": 5, "alpha": 0.1, "beta": 0.75, "bias": 1.0, "order": "NCHW"}
    lenet("net_lenet")
    lenet("grad_net_lenet", ["data", "w0", "w1", "w2", "w6"])
    resnet("net_resnet")
    resnet("grad_net_resnet", ["data", "w0"])

    c = Case("net_alexnet")
    y = c.relu(c.conv(c.image(2, 3, 67, 67), 8, 11, stride=4))
    y = c.op("MaxPool", [c.op("LRN", [y], 2, **lrn)], **ceil_pool)
    y = c.relu(c.conv(y, 16, 5, pad=2, group=2))
    y = c.op("MaxPool", [c.op("LRN", [y], 2, **lrn)], **ceil_pool)
    for group in 1, 2, 2:
        y = c.relu(c.conv(y, 16, 3, pad=1, group=group))
    y = c.op("MaxPool", [y], **ceil_pool)
    for _ in range(2):
        y = c.relu(c.fc(y, 32))
        c.op("Dropout", [y], [y, y + "_mask"], ratio=0.5, is_test=1)
    c.classify(c.fc(y, 10))

    c = Case("net_squeezenet")
    y = c.relu(c.conv(c.image(2, 3, 37, 37), 12, 3, stride=2))
    for width in 8, 12, 16:
        y = c.op("MaxPool", [y], **ceil_pool)
        for _ in range(2):
            s = c.relu(c.conv(y, width // 2, 1))
            y = c.op(
                "Concat", [c.relu(c.conv(s, width, k, pad=k // 2)) for k in (1, 3)], 2, order="NCHW"
            )
    y = c.conv(c.op("Dropout", [y], 2, ratio=0.5, is_test=1), 10, 1)
    c.classify(c.op("AveragePool", [y], global_pooling=1))

    c = Case("net_inception")
    y = c.relu(c.conv(c.image(2, 3, 32, 32), 8, 7, stride=2, pad=3))
    y = c.op("LRN", [y], 2, **lrn)
    for kind in "MaxPool", "AveragePool":
        y = c.op("MaxPool", [y], **ceil_pool)
        towers = [c.conv(y, 6, 1), c.conv(c.op(kind, [y], kernel=3, stride=1, pad=1), 4, 1)]
        towers += [c.conv(c.relu(c.conv(y, 4, 1)), 6, k, pad=k // 2) for k in (3, 5)]
        y = c.op("Concat", [c.relu(t) for t in towers], 2, order="NCHW")
    c.classify(c.fc(c.op("AveragePool", [y], kernel=4, stride=1), 10))

    c = Case("net_mobilenet_v2")
    y = c.op("Clip", [c.conv_bn(c.image(2, 3, 32, 32), 8, 3, stride=2)], min=0.0, max=6.0)
    for width, stride in (8, 1), (12, 2), (12, 1), (16, 2):
        wide = 3 * c[y].shape[1]
        z = c.op("Clip", [c.conv_bn(y, wide, 1)], min=0.0, max=6.0)
        z = c.op("Clip", [c.conv_bn(z, wide, 3, stride=stride, group=wide)], min=0.0, max=6.0)
        z = c.conv_bn(z, width, 1)
        y = c.op("Add", [y, z]) if stride == 1 else z
    c.classify(c.fc(c.op("AveragePool", [y], global_pooling=1), 10))

    c = Case("net_shufflenet")
    y = c.relu(c.conv_bn(c.image(2, 3, 32, 32), 12, 3, stride=2))
    for width, stride in (24, 2), (24, 1), (48, 2), (48, 1):
        z = c.op("ChannelShuffle", [c.relu(c.conv_bn(y, 12, 1, group=3))], group=3, kernel=1)
        z = c.conv_bn(c.conv_bn(z, 12, 3, stride=stride, group=12), width // stride, 1, group=3)
        if stride == 2:
            skip = c.op("AveragePool", [y], kernel=3, stride=2, pad=1)
            y = c.relu(c.op("Concat", [z, skip], 2, order="NCHW"))
        else:
            y = c.relu(c.op("Sum", [z, y]))
    c.classify(c.fc(c.op("AveragePool", [y], kernel=4, stride=1), 10))

    c = Case("net_dlrm")
    dense = c.relu(c.fc(c.relu(c.fc(X(6, 13)(c), 16)), 8))
    features = [dense]
    for rows in 30, 50, 20:
        lengths = c.rng.randint(1, 4, 6)
        ids = IDX(rows, lengths.sum(), dtype="int64")
        features.append(c.op("SparseLengthsSum", [W(rows, 8), ids, FED(lengths)]))
    stacked = c.op("Concat", features, 2, axis=1, add_axis=1)
    dots = c.op("Flatten", [c.op("BatchMatMul", [stacked, stacked], trans_b=1)], axis=1)
    pairs = c.op("BatchGather", [dots, K([4, 8, 9, 12, 13, 14])])
    logit = c.fc(c.op("Tanh", [c.fc(c.op("Concat", [dense, pairs], 2, axis=1), 16)]), 1)
    c.save([c.op("Sigmoid", [logit]), logit], rtol=1e-3, atol=5e-5)


def main(*groups):
    if len(sys.argv) != 2:
        sys.exit("usage: generate.py OUTPUT_DIR")
    Case.root = Path(sys.argv[1])
    for group in groups:
        group()


if __name__ == "__main__":
    main(
        fills,
        linear,
        convolutions,
        pooling,
        normalisation,
        activations_and_losses,
        arithmetic,
        shapes,
        blob_handling,
        gradients,
        whole_nets,
    )
