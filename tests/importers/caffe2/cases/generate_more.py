"""Write cases for rarer operators, arguments and nets. It is run like generate.py."""

import numpy as np
from generate import CAFFE, FED, IDX, INT64, POS, SAME, VALID, WPOS, Case, K, W, X, main, one


def MASK(*shape):
    return lambda c: c.input(c.rng.rand(*shape) < 0.5)


def elementwise():
    x, unit = X(2, 3, 4, scale=1.5), POS(3, 4, low=-0.9, high=0.9)
    for kind in [
        "Sin",
        "Cos",
        "Sinh",
        "Cosh",
        "Atan",
        "Erf",
        "Cube",
        "Cbrt",
        "Sign",
        "Floor",
        "Ceil",
        "Softplus",
        "Softsign",
        "Swish",
        "Mish",
        "Gelu",
        "Selu",
        "HardSigmoid",
        "ThresholdedRelu",
        "Glu",
        "Alias",
        "EnsureCPUOutput",
    ]:
        one(kind.lower(), kind, [x])
    for kind in "Tan", "Asin", "Acos", "Log1p":
        one(kind.lower(), kind, [unit])
    for kind in "Rsqrt", "Reciprocal":
        one(kind.lower(), kind, [POS(3, 4)])
    one("logit", "Logit", [POS(3, 4, low=0, high=1)], eps=0.2)
    one("gelu_fast", "Gelu", [x], fast_gelu=1)
    one("relun", "ReluN", [x], n=1.5)
    one("clip_min_only", "Clip", [x], min=-0.5)
    one("prelu_nhwc", "PRelu", [X(2, 4, 4, 3), W(3)], order="NHWC")
    one("prelu_2d", "PRelu", [X(4, 3), W(3)])
    one("min", "Min", [X(3, 4), X(3, 4), X(3, 4)])
    one("mean", "Mean", [X(3, 4), X(3, 4), X(3, 4)])
    one("sum_relu", "SumRelu", [X(3, 4), X(3, 4)])
    one("mod", "Mod", [FED([7, -7, 9, -9, 0])], divisor=4)
    one("mod_sign_follows", "Mod", [FED([7, -7, 9, -9, 0])], divisor=4, sign_follow_divisor=1)
    for kind in "EQ", "NE", "LT", "LE", "GE":
        one("compare_" + kind.lower(), kind, [IDX(3, 3, 4), IDX(3, 4)])
    for kind in "And", "Or", "Xor":
        one("logic_" + kind.lower(), kind, [MASK(3, 4), MASK(3, 4)])
    one("logic_not", "Not", [MASK(3, 4)])
    one("where", "Where", [MASK(3, 4), X(3, 4), X(3, 4)])
    one("where_rows", "Where", [MASK(5), X(5, 4), X(5, 4)], broadcast_on_rows=1)
    one("conditional", "Conditional", [MASK(5), X(5, 4), X(5, 4)])
    one("replace_nan", "ReplaceNaN", [FED([1, np.nan, -3], "float32")], value=2.0)
    one("isnan", "IsNaN", [FED([1, np.nan, -3], "float32")])
    one("add_axis_str", "Add", [X(2, 3, 3, 3), W(3)], broadcast=1, axis_str="C", order="NHWC")
    one("add_legacy_leading_ones", "Add", [X(2, 3, 4, 5), W(1, 3, 1, 1)], broadcast=1)
    one("add_legacy_one_element", "Add", [X(3), W(1, 1)], broadcast=1)
    one("mul_legacy_batch", "Mul", [X(2, 3, 4, 5), X(2, 3)], broadcast=1, axis=0)
    one("pow_same_shape", "Pow", [POS(3, 4), X(3, 4)])
    one("pow_square", "Pow", [x], exponent=2.0)
    one("cast_to_bool", "Cast", [IDX(3, 3, 4)], to=5)
    one("cast_by_name", "Cast", [X(3, 4, scale=4)], to="int64")
    one("cast_from_uint8", "Cast", [IDX(256, 3, 4, dtype="uint8")], to=1)
    one("elementwise_linear", "ElementwiseLinear", [x, W(12), W(12)])
    one("row_mul", "RowMul", [x, X(2)])


def windows():
    x = X(2, 3, 8, 9)
    one("conv_alias_2d", "Conv2D", [x, W(4, 3, 3, 3)], kernel=3, dilation_h=1, dilation_w=2)
    one("conv_relu", "ConvRelu", [x, W(4, 3, 3, 3), W(4)], kernel=3)
    one("conv_same_wide_stride", "Conv", [x, W(4, 3, 1, 1)], kernel=1, stride=2, legacy_pad=SAME)
    one("conv_same_negative", "Conv", [x, W(4, 3, 1, 1)], kernel=1, stride=4, legacy_pad=SAME)
    one(
        "conv_nhwc_3d",
        "Conv",
        [X(1, 4, 5, 6, 2), W(4, 2, 3, 2, 2)],
        kernels=[2, 3, 2],
        order="NHWC",
    )
    one(
        "conv_nhwc_depthwise",
        "Conv",
        [X(2, 6, 5, 4), W(4, 3, 3, 1), W(4)],
        kernel=3,
        group=4,
        order="NHWC",
    )
    x, w = X(2, 4, 4, 5), W(4, 3, 3, 3)
    one("deconv_legacy_same", "ConvTranspose", [x, w], kernel=3, stride=2, legacy_pad=SAME)
    one("deconv_adj_hw", "ConvTranspose", [x, w], kernel=3, stride=2, adj_h=0, adj_w=1)
    one("deconv_wide_stride", "ConvTranspose", [x, W(4, 2, 2, 2)], kernel=2, stride=3, pad=2)
    one(
        "deconv_nhwc_group",
        "ConvTranspose",
        [X(2, 4, 5, 4), W(4, 2, 2, 3), W(6)],
        kernel=2,
        stride=2,
        group=2,
        order="NHWC",
    )
    x = X(2, 3, 8, 9)
    one("maxpool_valid", "MaxPool", [x], kernel=3, stride=2, legacy_pad=VALID)
    one("maxpool_caffe_padded", "MaxPool", [x], kernel=3, stride=2, pad=1, legacy_pad=CAFFE)
    one(
        "maxpool_caffe_uneven",
        "MaxPool",
        [x],
        kernel=3,
        stride=2,
        pads=[0, 1, 2, 0],
        legacy_pad=CAFFE,
    )
    one("maxpool_global_nhwc", "MaxPool", [x], global_pooling=1, order="NHWC")
    one("avgpool_global_3d", "AveragePool", [X(2, 3, 2, 4, 5)], global_pooling=1)
    one("avgpool_caffe_padded", "AveragePool", [x], kernel=3, stride=2, pad=1, legacy_pad=CAFFE)
    one(
        "avgpool_caffe_include_pad",
        "AveragePool",
        [x],
        kernel=3,
        stride=2,
        pad=1,
        legacy_pad=CAFFE,
        count_include_pad=1,
    )
    one(
        "avgpool_same_include_pad",
        "AveragePool",
        [x],
        kernel=3,
        stride=2,
        legacy_pad=SAME,
        count_include_pad=1,
    )
    one(
        "avgpool_past_the_edge",
        "AveragePool2D",
        [X(2, 3, 6, 6)],
        kernel=7,
        pad_t=0,
        pad_l=0,
        pad_b=1,
        pad_r=1,
    )
    one("maxpool_same_negative", "MaxPool", [x], kernel=1, stride=4, legacy_pad=SAME)
    one("lppool", "LpPool", [x], kernel=3, stride=2, pad=1, p=3.0)
    one(
        "resize_nearest_nhwc", "ResizeNearest", [x], height_scale=3.0, width_scale=1.3, order="NHWC"
    )
    one("resize_nearest_blob", "ResizeNearest", [x, K([2, 1.5], "float32")])
    one(
        "resize_nearest_thirds",
        "ResizeNearest",
        [X(1, 1, 30, 50)],
        height_scale=0.7,
        width_scale=1.1,
    )
    one("upsample_bilinear", "UpsampleBilinear", [x], height_scale=2.0, width_scale=1.5)
    one("channel_shuffle_nhwc", "ChannelShuffle", [X(2, 2, 3, 6)], group=3, order="NHWC")
    one("space_to_batch", "SpaceToBatch", [X(2, 3, 4, 6)], pad=1, block_size=2)
    one("batch_to_space", "BatchToSpace", [X(8, 3, 3, 4)], pad=1, block_size=2)


def norms_and_losses():
    x, stats = X(2, 5, 3, 4), [WPOS(5), W(5), W(5), WPOS(5)]
    one("bn_2d", "SpatialBN", [X(4, 5), *stats], is_test=1)
    one("bn_3d", "SpatialBN", [X(2, 5, 2, 3, 2), *stats], is_test=1)
    one("lrn_scale", "LRN", [x], 2, size=3, alpha=0.5, beta=0.75)
    one("instance_norm_nhwc", "InstanceNorm", [X(2, 3, 4, 5), WPOS(5), W(5)], 3, order="NHWC")
    one(
        "group_norm_nhwc",
        "GroupNorm",
        [X(2, 3, 4, 6), WPOS(6), W(6)],
        3,
        group=2,
        order="NHWC",
        is_test=0,
    )
    one("layer_norm_affine_2d", "LayerNorm", [X(2, 3, 4), WPOS(12), W(12)], 3, elementwise_affine=1)
    one("rms_norm", "RMSNorm", [X(4, 3, 4), WPOS(3, 4), W(3, 4)], 2, eps=0.1)
    one("affine_channel_nhwc", "AffineChannel", [X(2, 3, 4, 5), W(5), W(5)], order="NHWC")
    one("normalize_l1", "NormalizeL1", [x])
    one("moments", "Moments", [x], 2, axes=[0, 2], keepdims=0)
    logits, labels = X(6, 5), IDX(5, 6)

    def chances(c):
        return c.input(c.rng.dirichlet(np.ones(5), 6))

    one("softmax_with_loss_chances", "SoftmaxWithLoss", [logits, chances, POS(6)], 2, label_prob=1)
    one(
        "softmax_with_loss_by_batch",
        "SoftmaxWithLoss",
        [logits, labels, POS(6)],
        2,
        average_by_batch_size=1,
    )
    one("softmax_with_loss_axis", "SoftmaxWithLoss", [X(2, 3, 5), IDX(5, 2, 3)], 2, axis=2)
    one("softmax_with_loss_4d", "SoftmaxWithLoss", [X(6, 5, 1, 1), IDX(5, 6, 1)], 2)
    one(
        "spatial_softmax_with_loss", "SpatialSoftmaxWithLoss", [x, IDX(5, 2, 3, 4), POS(2, 3, 4)], 2
    )
    one("label_cross_entropy_column", "LabelCrossEntropy", [chances, IDX(5, 6, 1)])
    one("cross_entropy", "CrossEntropy", [chances, chances])
    targets = POS(6, 5, low=0, high=1)
    one(
        "sigmoid_cross_entropy_log_d",
        "SigmoidCrossEntropyWithLogits",
        [logits, targets],
        log_D_trick=1,
    )
    one(
        "sigmoid_cross_entropy_unjoined",
        "SigmoidCrossEntropyWithLogits",
        [logits, targets],
        unjoined_lr_loss=1,
    )
    one(
        "sigmoid_cross_entropy_weighted",
        "WeightedSigmoidCrossEntropyWithLogits",
        [logits, targets, POS(6, 5)],
    )
    one("make_two_class", "MakeTwoClass", [targets])
    one("accuracy", "Accuracy", [X(20, 5), IDX(5, 20)], top_k=2)
    one("l1_distance", "L1Distance", [x, x])
    one("cosine_similarity", "CosineSimilarity", [logits, logits])
    one("dot_product_vectors", "DotProduct", [X(4), X(4)])
    one("squared_l2_distance_vectors", "SquaredL2Distance", [X(4), X(4)])
    one("matmul_flattens", "MatMul", [X(2, 3, 4), X(4, 3, 2)], axis_a=2)
    one("batch_matmul_vector", "BatchMatMul", [X(2, 3, 4), X(4)], broadcast=1)
    one("batch_matmul_vectors", "BatchMatMul", [X(4), X(4)], broadcast=1)
    one("fc_negative_axis", "FC", [X(2, 3, 4), W(5, 4), W(5)], axis=-1)
    one(
        "lstm_unit",
        "LSTMUnit",
        [X(1, 3, 4), X(1, 3, 4), X(1, 3, 16), FED([1, 3, 2]), K([1])],
        2,
        forget_bias=1.0,
    )
    one(
        "lstm_unit_no_lengths",
        "LSTMUnit",
        [X(1, 3, 4), X(1, 3, 4), X(1, 3, 16), K([1])],
        2,
        sequence_lengths=0,
    )
    one("gru_unit", "GRUUnit", [X(1, 3, 4), X(1, 3, 12), FED([1, 3, 2]), K([1])], drop_states=1)


def reductions():
    x = X(2, 3, 4)
    for kind in [
        "ReduceFrontMean",
        "ReduceFrontMax",
        "ReduceBackSum",
        "ReduceBackMax",
        "ReduceTailSum",
        "RowwiseMax",
        "ColwiseMax",
        "SumSqrElements",
        "SumElements",
        "ArgMin",
    ]:
        one(kind.lower(), kind, [x])
    for kind in "ReduceMin", "ReduceL1", "ReduceL2":
        one(kind.lower(), kind, [x], axes=[-1])
    one("reduce_back_mean_lengths", "ReduceBackMean", [x, FED([1, 4, 2, 3, 4, 1])])
    one("reduce_front_max_lengths", "ReduceFrontMax", [X(4, 3), FED([1, 4, 2])])
    one("lp_norm", "LpNorm", [x], p=1, average=1)
    one("top_k", "TopK", [x], 3, k=2)
    one("top_k_axis", "TopK", [x], 3, k=2, axis=1)
    one("argmax_drops", "ArgMax", [x], keepdims=0)
    table, ids, lengths = W(10, 2, 3), IDX(10, 9), FED([2, 0, 4, 3])
    for kind in "Sum", "Mean":
        one("lengths_" + kind.lower(), "Lengths" + kind, [X(9, 3), lengths])
    one("lengths_max", "LengthsMax", [X(9, 3), FED([2, 4, 3])])
    one("lengths_weighted_sum", "LengthsWeightedSum", [X(9, 3), X(9), lengths])
    one(
        "sparse_lengths_positional",
        "SparseLengthsPositionalWeightedSum",
        [table, W(5), ids, lengths],
    )
    one("grad_sparse_lengths_sum", "SparseLengthsSum", [table, ids, lengths], grad=[0])


def shapes():
    x, image = X(2, 3, 4), X(2, 3, 4, 5)
    one("shape", "Shape", [image], axes=[1, 3])
    one("size", "Size", [image])
    one("flatten_to_vec", "FlattenToVec", [image])
    one("flatten_axis_zero", "Flatten", [image], axis=0)
    one("merge_dim", "MergeDim", [image])
    one("prepend_dim", "PrependDim", [X(6, 2)], dim_size=3)
    one("resize_like", "ResizeLike", [x, X(6, 4)])
    one("expand", "Expand", [X(3, 1), K([2, -1, 4], "int64")])
    one("numpy_tile", "NumpyTile", [x, K([2, 1, 3], "int64")])
    one("tile_blobs", "Tile", [x, K([3]), K([2])])
    one("split_add_axis", "Split", [x], 3, axis=1, add_axis=1)
    one("split_blob", "Split", [x, K([1, 3])], 2, axis=-1)
    one("concat_last_axis", "Concat", [x, X(2, 3, 2)], 2, axis=-1)
    one("concat_add_last_axis", "Concat", [x, x], 2, axis=-1, add_axis=1)
    one("concat_batches", "Concat", [x, X(3, 3, 4)], 2, axis=0)
    one("slice_short_and_past_the_end", "Slice", [X(3, 5, 6)], starts=[0, 2], ends=[-1, 99])
    one("gather_axis", "Gather", [x, FED([[3, -1], [0, 1]], "int64")], axis=2, wrap_indices=1)
    one("gather_match_outer", "Gather", [X(2, 5, 3), IDX(5, 2, 4)], axis=1, match_outer=1)
    one("one_hot", "OneHot", [IDX(4, 5, dtype="int64"), K([4], "int64")])
    one("range", "Range", [K(2), K(11), K(4)])
    one("range_fill", "RangeFill", [], shape=[2, 3])
    one("fill_double", "GivenTensorDoubleFill", [], shape=[3], values=[0.1, 2.0, -3.0])
    one("fill_bool", "GivenTensorBoolFill", [], shape=[3], values=[1, 0, 1])
    one("fill_bytes", "GivenTensorByteStringToUInt8Fill", [], shape=[3], values=[b"\x00\xffa"])
    one("fill_dtype", "GivenTensorFill", [], shape=[2], values=[3, 4], dtype=INT64)
    one("fill_infers_int", "ConstantFill", [], shape=[2], value=3)
    one("fill_scalar", "ConstantFill", [], value=3.0)
    one("fill_value_blob", "ConstantFill", [x, K([2.5], "float32")])

    c = Case("shape_arithmetic")
    y = x(c)
    batch = c.op("Slice", [c.op("Shape", [y])], starts=[0], ends=[1])
    c.save([c.op("Reshape", [y, c.op("Concat", [batch, K([-1, 2], "int64")], 2, axis=0)], 2)])

    c = Case("split_restores_concat")
    c.op("Concat", [x, X(2, 1, 4)], ["joined", "sizes"])
    c.op("Split", [c.op("Tanh", ["joined"]), "sizes"], ["first", "second"])
    c.save(["first", "second"])


def gradients():
    x, image = X(3, 4), X(2, 4, 5, 6)
    one("grad_affine_channel", "AffineChannel", [image, W(4), W(4)], grad=[0, 1, 2], is_learnable=1)
    one("grad_clip", "Clip", [FED([-1, 0, 0.5, 1, 2], "float32")], grad=[0], min=0.0, max=1.0)
    one("grad_leaky_relu", "LeakyRelu", [FED([-1, 0, 2], "float32")], grad=[0], alpha=0.2)
    one("grad_elu", "Elu", [FED([-1, 0, 200], "float32")], grad=[0], alpha=0.5)
    one("grad_instance_norm", "InstanceNorm", [image, WPOS(4), W(4)], grad=[0, 1, 2])
    one(
        "grad_resize_nearest", "ResizeNearest", [image], grad=[0], height_scale=2.0, width_scale=2.0
    )
    one("grad_channel_shuffle", "ChannelShuffle", [image], grad=[0], group=2)
    one("grad_normalize", "Normalize", [x], grad=[0])
    one("grad_concat", "Concat", [x, x], 2, 1, grad=[0, 1], axis=1, add_axis=1)
    one(
        "grad_sigmoid_cross_entropy",
        "SigmoidCrossEntropyWithLogits",
        [x, POS(3, 4, low=0, high=1)],
        grad=[0],
    )


def nets():
    c = Case("net_style_transfer")
    mean = K([104, 117, 123], "float32")(c)
    pixels = c.input(c.rng.randint(0, 256, (2, 12, 16, 4)).astype("uint8"), "data_int8_bgra")
    y = c.op("PackedInt8BGRANHWCToNCHWCStylizerPreprocess", [pixels, mean], noise_std=0.0)
    for width, stride in (4, 1), (8, 2), (8, 1):
        z = c.conv(c.op("PadImage", [y], pad=1, mode="reflect"), width, 3, stride=stride)
        z = c.op("PRelu", [c.op("InstanceNorm", [z, WPOS(width), W(width)]), W(width)])
        y = c.op("Add", [y, z]) if c[y].shape == c[z].shape else z
    y = c.op("ConvTranspose", [y, W(8, 3, 3, 3), W(3)], kernel=3, stride=2, pad=1, adj=1)
    c.save([c.op("Tanh", [y])], rtol=1e-3, atol=3e-5)
    # Apart from the net, since rounding to bytes would magnify a difference in the last bit.
    one(
        "stylizer_deprocess",
        "BRGNCHWCToPackedInt8BGRAStylizerDeprocess",
        [X(2, 3, 4, 5, scale=150), K([104, 117, 123], "float32")],
    )

    c = Case("net_densenet")
    y = c.conv(c.image(2, 3, 16, 16), 6, 3, pad=1)
    for _ in range(2):
        for _ in range(2):
            z = c.op("Mul", [c.bn(y), WPOS(c[y].shape[1])], axis=1, broadcast=1)
            z = c.relu(c.op("Add", [z, W(c[y].shape[1])], axis=1, broadcast=1))
            y = c.op("Concat", [y, c.conv(z, 4, 3, bias=False, pad=1)], 2, order="NCHW")
        y = c.op("AveragePool", [c.conv(y, 6, 1)], kernel=2, stride=2, legacy_pad=CAFFE)
    c.classify(c.conv(c.op("AveragePool", [y], global_pooling=1, kernel=0), 10, 1))


if __name__ == "__main__":
    main(elementwise, windows, norms_and_losses, reductions, shapes, gradients, nets)
