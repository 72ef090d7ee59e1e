"""Each op on attributes and shapes that the stored cases lack."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from .support import compare, v1

raw, nn, image = tf.raw_ops, tf.nn, tf.image
CASES = {}


def add(name, build, **options):
    CASES[name] = build, options


def values_only(name, build, **options):
    add(name, build, gradients=False, **options)


def at_the_call(name, build):
    """For what needs its lengths or its inputs' values to be built."""
    add(name, build, as_ops=False)


# Windows

for padding, stride, rate, taps in itertools.product(
    ["SAME", "VALID"], [1, 2, 3], [1, 2], [1, 2, 3]
):
    key, steps = f"{padding}-stride{stride}-rate{rate}-taps{taps}", [1, stride, stride, 1]
    window = {"strides": steps, "padding": padding, "dilations": [1, rate, rate, 1]}
    for name, build in {
        "conv": lambda f, w=window, k=taps: raw.Conv2D(
            input=f(2, 9, 8, 4, free=[0, 1, 2]), filter=f(k, 3, 2, 6), **w
        ),
        "patches": lambda f, w=window, k=taps: image.extract_patches(
            f(2, 9, 8, 2, free=[0]), [1, k, 3, 1], w["strides"], w["dilations"], w["padding"]
        ),
    }.items():
        values_only(f"{name}-{key}", build)

    def transposed(f, window=window, taps=taps):
        filters = f(taps, 3, 3, 2)
        x = f(*raw.Conv2D(input=tf.zeros([2, 9, 8, 3]), filter=filters, **window).shape, free=[0])
        sizes = [tf.shape(x)[0], 9, 8, 3]
        return raw.Conv2DBackpropInput(input_sizes=sizes, filter=filters, out_backprop=x, **window)

    values_only(f"transposed-{key}", transposed)
    if rate == 1:
        add(
            f"depthwise-{key}",
            lambda f, w=window, k=taps: raw.DepthwiseConv2dNative(
                input=f(2, 7, 8, 3, free=[0, 1]), filter=f(k, 3, 3, k), **w
            ),
        )
        for pool in nn.max_pool2d, nn.avg_pool2d:
            add(
                f"{pool.__name__}-{key}",
                lambda f, p=pool, o=(taps, stride, padding): p(f(2, 7, 8, 3, free=[0, 1, 2]), *o),
            )
add("atrous", lambda f: nn.atrous_conv2d(f(2, 9, 8, 2, free=[0, 1, 2]), f(3, 3, 2, 3), 3, "SAME"))
add(
    "depthwise-dilated",
    lambda f: nn.depthwise_conv2d(f(2, 9, 8, 2), f(3, 3, 2, 2), [1] * 4, "SAME", dilations=[2, 2]),
)
add(
    "transposed-free",
    lambda f: nn.conv2d_transpose(
        x := f(2, 3, 4, 2, free=[0, 1, 2]),
        f(3, 3, 5, 2),
        tf.shape(x) * [1, 2, 2, 0] + [0, 0, 0, 5],
        2,
    ),
)
add(
    "transposed-3d",
    lambda f: nn.conv3d_transpose(f(1, 2, 3, 2, 2), f(2, 3, 3, 4, 2), [1, 4, 5, 4, 4], 2),
)
add("transposed-1d", lambda f: nn.conv1d_transpose(f(2, 4, 3), f(3, 5, 3), [2, 9, 5], 2, "VALID"))
values_only(
    "transposed-channels-first",
    lambda f: nn.conv2d_transpose(f(2, 2, 3, 4), f(3, 3, 5, 2), [2, 5, 6, 7], 2, "SAME", "NCHW"),
)
add("pool-explicit", lambda f: nn.max_pool2d(f(1, 5, 6, 2), 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]]))
values_only("pool-depth", lambda f: nn.max_pool(f(1, 2, 3, 6), [1, 1, 1, 3], [1, 1, 1, 3], "VALID"))
add(
    "pool-v2",
    lambda f: raw.MaxPoolV2(
        input=f(1, 5, 6, 2), ksize=[1, 2, 3, 1], strides=[1, 2, 2, 1], padding="SAME"
    ),
)
values_only(
    "padded-conv",
    lambda f: raw.FusedPadConv2D(
        input=f(1, 5, 6, 2),
        paddings=[[0, 0], [1, 2], [2, 0], [0, 0]],
        filter=f(3, 3, 2, 4),
        mode="REFLECT",
        strides=[1, 1, 1, 1],
        padding="VALID",
    ),
)

for padding, with_batch in ("SAME", False), ("VALID", True):
    values_only(
        f"pool-places-{padding}",
        lambda f, p=padding, b=with_batch: nn.max_pool_with_argmax(
            tf.round(f(2, 5, 6, 2, free=[0])) - 2, 3, 2, p, include_batch_in_index=b
        ),
    )
values_only(
    "conv-any-rank",
    lambda f: raw.Conv(
        input=f(2, 3, 5, 6, 2),
        filter=f(3, 3, 2, 4),
        strides=[1, 2, 1, 1],
        padding="SAME",
        batch_dims=2,
    ),
)

# Layers

for factor, layout in itertools.product([1.0, 0.25], ["NHWC", "NCHW"]):
    add(
        f"batch-norm-{factor}-{layout}",
        lambda f, factor=factor, layout=layout: raw.FusedBatchNormV3(
            x=f(2, 3, 4, 3, free=[0]),
            scale=f(3),
            offset=f(3),
            mean=f(3),
            variance=f(3) ** 2,
            exponential_avg_factor=factor,
            data_format=layout,
        )[:3],
    )
values_only(
    "layer-norm",
    lambda f: tf.keras.layers.LayerNormalization(center=False, scale=False)(
        f(2, 3, 8, free=[0, 1])
    ),
)
add("bias-5d", lambda f: nn.bias_add(f(2, 3, 2, 3, 3), f(3), "NCDHW"))
add(
    "sparse-entropy",
    lambda f: nn.sparse_softmax_cross_entropy_with_logits(
        f.ints(0, 5, 2, 3, free=[0]), f(2, 3, 5, free=[0])
    ),
)
add("gelu", lambda f: [nn.gelu(x := f(3, 4)), nn.gelu(x, True), nn.silu(x), nn.crelu(x)])
for clip, peephole in (3.0, False), (0.4, True):
    options = {"cell_clip": clip, "use_peephole": peephole}

    def cell(f):
        shapes = {"cs_prev": (2, 4), "h_prev": (2, 4), "w": (7, 16), "b": (16,)}
        return {n: f(*s) for n, s in (shapes | dict.fromkeys(["wci", "wcf", "wco"], (4,))).items()}

    values_only(
        f"lstm-cell-{clip}", lambda f, o=options: raw.LSTMBlockCell(x=f(2, 3), **cell(f), **o)
    )
    for op in raw.BlockLSTM, raw.BlockLSTMV2:
        values_only(
            f"{op.__name__}-{clip}",
            lambda f, op=op, o=options: op(
                seq_len_max=f.of(np.int64(4)), x=f(5, 2, 3, free=[0]), **cell(f), **o
            )[1::5],
        )
values_only(
    "gru-cell",
    lambda f: raw.GRUBlockCell(
        x=f(2, 3), h_prev=f(2, 4), w_ru=f(7, 8), w_c=f(7, 4), b_ru=f(8), b_c=f(4)
    ),
)
for bits, narrow, low, high in (8, False, -1.0, 1.3), (4, True, 0.2, 2.0), (3, False, -2.0, -0.5):
    add(
        f"fake-quant-{bits}",
        lambda f, o=(low, high, bits, narrow): tf.quantization.fake_quant_with_min_max_args(
            f(9, 9), *o
        ),
    )
values_only(
    "fake-quant-channels",
    lambda f: tf.quantization.fake_quant_with_min_max_vars_per_channel(
        f(9, 3), [-1.0, 0, -0.3], [1.0, 0, 2]
    ),
)
for mode, kind in itertools.product(["MIN_COMBINED", "MIN_FIRST", "SCALED"], [tf.quint8, tf.qint8]):
    values_only(
        f"dequantize-{mode}-{kind.name}",
        lambda f, mode=mode, kind=kind: (
            f(5)
            + tf.quantization.dequantize(
                tf.constant(np.array([0, 3, 50, 99, 200]).astype(kind.as_numpy_dtype), kind),
                -0.7,
                2.0,
                mode,
            )
        ),
    )

# Images

for op, size, (corners, centred) in itertools.product(
    [raw.ResizeBilinear, raw.ResizeNearestNeighbor, raw.ResizeBicubic],
    [(1, 13), (10, 3), (5, 21), (15, 14)],
    [(False, False), (True, False), (False, True)],
):
    add(
        f"{op.__name__}-{size}-{corners}-{centred}",
        lambda f, op=op, size=size, corners=corners, centred=centred: op(
            images=f(2, 5, 7, 2, free=[0, 1, 2]),
            size=size,
            align_corners=corners,
            half_pixel_centers=centred,
        ),
    )
for size, corners in itertools.product([(2, 3), (7, 4), (1, 9)], [False, True]):
    values_only(
        f"area-{size}-{corners}",
        lambda f, s=size, c=corners: raw.ResizeArea(images=f(2, 5, 7, 2), size=s, align_corners=c),
    )
for method, size in itertools.product(
    ["bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"], [(3, 16), (7, 4)]
):
    add(
        f"antialias-{method}-{size}",
        lambda f, m=method, s=size: image.resize(f(2, 7, 9, 2, free=[0]), s, m, antialias=True),
    )
add("resize-twice", lambda f: image.resize(x := f(1, 3, 4, 2, free=[1, 2]), tf.shape(x)[1:3] * 2))
values_only(
    "resize-bytes", lambda f: image.resize(tf.cast(f.ints(0, 255, 1, 3, 4, 2), tf.uint8), [5, 5])
)
for method, size in itertools.product(["bilinear", "nearest"], [(3, 4), (1, 2)]):
    values_only(
        f"crop-{method}-{size}",
        lambda f, method=method, size=size: image.crop_and_resize(
            f(2, 6, 7, 2),
            f.of(np.float32([[0.1, 0.2, 0.8, 0.9], [0.9, -0.3, 0.2, 1.2]]), [0]),
            [1, 0],
            size,
            method,
            7.0,
        ),
    )
add("to-space", lambda f: nn.space_to_depth(nn.depth_to_space(f(2, 2, 4, 18, free=[0, 1]), 3), 2))
values_only("standardize", lambda f: image.per_image_standardization(f(4, 5, 3)))
values_only("crop-or-pad", lambda f: image.resize_with_crop_or_pad(f(1, 4, 7, 3), 6, 4))
at_the_call("central-crop", lambda f: image.central_crop(f(8, 10, 3, free=[0, 1]), 0.6))

# Elementwise

SPECIAL = np.float32([0, -0.0, 1, -1, 2.5, -2.5, np.inf, -np.inf, np.nan])
for name in ["IsNan", "IsInf", "IsFinite", "Rint", "Sign"]:
    values_only(name, lambda f, name=name: getattr(raw, name)(x=f.of(SPECIAL)))
for name in ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh", "Erfc"]:
    add(name, lambda f, name=name: getattr(raw, name)(x=tf.tanh(f(20))))
add("Acosh", lambda f: tf.acosh(tf.exp(f(20)) + 1.1))
for name in ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]:
    add(name, lambda f, name=name: getattr(raw, name)(x=f.ints(-99, 99, 4, 5), y=f.ints(0, 9, 5)))
add("Atan2", lambda f: tf.atan2(f(5, 6), f(6)))
for name in ["Div", "TruncateDiv", "TruncateMod", "Mod", "FloorDiv", "FloorMod"]:
    values_only(
        f"{name}-int",
        lambda f, name=name: getattr(raw, name)(x=f.ints(-20, 20, 9, 4), y=[3, -3, 7, -1]),
    )
    values_only(f"{name}-float", lambda f, name=name: getattr(raw, name)(x=f(9, 4) * 5, y=f(4)))
for name in ["DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py"]:
    values_only(
        name,
        lambda f, name=name: getattr(raw, name)(
            x=f.of(np.float32([[0], [2], [-3]])), y=f.of(np.float32([0, 1, 4]))
        ),
    )
add("power-int", lambda f: tf.pow(f.ints(-3, 4, 6, 6), f.ints(0, 15, 6)))
add("invert", lambda f: [raw.Invert(x=tf.cast(f.ints(0, 99, 5), t)) for t in (tf.int32, tf.uint8)])
add("clip", lambda f: raw.ClipByValue(t=f(4, 5), clip_value_min=-0.5, clip_value_max=0.3))
add("clip-norm", lambda f: tf.clip_by_norm(f(4, 5), 1.0, [1]))
add(
    "unequal-shapes",
    lambda f: [
        op(x=f(2), y=f(3), incompatible_shape_error=False) for op in (raw.Equal, raw.NotEqual)
    ],
)
add("approximate", lambda f: raw.ApproximateEqual(x=f(9), y=f(9), tolerance=0.8))
add("buckets", lambda f: raw.Bucketize(input=f.of(SPECIAL[:8]), boundaries=[-1, 0, 2]))
add("select-scalar", lambda f: raw.Select(condition=f.of(True), x=f(2, 3), y=f(2, 3)))
values_only(
    "half", lambda f: tf.cast(tf.cast(f(3, 4), tf.float16) * np.float16([1, 2, 3, 4]), tf.float32)
)
values_only(
    "bfloat",
    lambda f: tf.cast(tf.cast(f(3), tf.bfloat16) + tf.constant(1.5, tf.bfloat16), tf.float32),
)
add(
    "unsigned",
    lambda f: [
        tf.constant([1, 2**64 - 1], tf.uint64),
        tf.constant(2**32 - 1, tf.uint32),
        tf.constant(-3, tf.int8, [2]),
    ],
)

# Reductions and products

for name in ["Sum", "Prod", "Max", "Min", "Mean", "EuclideanNorm"]:
    add(
        name,
        lambda f, name=name: getattr(raw, name)(
            input=f(2, 3, 4, free=[0, 1]), axis=[0, -1], keep_dims=True
        ),
    )
    values_only(f"{name}-empty", lambda f, name=name: getattr(raw, name)(input=f(2, 0), axis=1))
add("int8-sum", lambda f: tf.reduce_sum(tf.cast(f.ints(0, 99, 3, 9), tf.int8), 1))
add("any-of-none", lambda f: [op(f(2, 0) > 0, 1) for op in (tf.reduce_any, tf.reduce_all)])
add("logsumexp", lambda f: tf.reduce_logsumexp(f(3, 4, free=[0]), 1))
for exclusive, reverse in itertools.product([False, True], repeat=2):
    for op in tf.cumsum, tf.math.cumprod:
        add(
            f"{op.__name__}-{exclusive}-{reverse}",
            lambda f, op=op, o=(exclusive, reverse): op(f(2, 4, 3, free=[1]), 1, *o),
        )
add("sort", lambda f: [tf.sort(x := f(3, 6), 0), tf.argsort(x, direction="DESCENDING")])
add("top-ties", lambda f: nn.top_k(f.ints(0, 3, 4, 8), 5))
add("in-top-k", lambda f: nn.in_top_k(f.ints(0, 5, 9), tf.round(f(9, 5)), 2))
add(
    "search",
    lambda f: [
        tf.searchsorted([[0.0, 1, 1, 2]], tf.round(f(1, 9)) + 1, side) for side in ("left", "right")
    ],
)
add("tensordot", lambda f: tf.tensordot(f(2, 3, 4, free=[0, 1]), f(4, 3, 5), [[1, 2], [1, 0]]))
add("einsum-diagonal", lambda f: tf.einsum("iij,jk->ki", f(3, 3, 4), f(4, 2)))
add("einsum-stretch", lambda f: tf.einsum("...ij,...jk->...ik", f(2, 1, 3, 4), f(5, 4, 2)))
add("matmul-int", lambda f: f.ints(-9, 9, 3, 4) @ f.ints(-9, 9, 4, 2))
add(
    "self-attention",
    lambda f: (
        nn.softmax(
            tf.matmul(x := f(2, 5, 4, free=[0, 1]), x, transpose_b=True)
            + tf.linalg.band_part(tf.ones([tf.shape(x)[1]] * 2), -1, 0)
        )
        @ x
    ),
)
add("band", lambda f: tf.linalg.band_part(f(2, 4, 5), 1, 2))
for k in -1, 0, 2:
    add(f"diagonal-{k}", lambda f, k=k: tf.linalg.diag(f(2, 3), k=k, padding_value=4))
    add(f"diagonal-part-{k}", lambda f, k=k: tf.linalg.diag_part(f(2, 4, 5), k=k))
    add(f"set-diagonal-{k}", lambda f, k=k: tf.linalg.set_diag(f(2, 4, 5), f(2, 4 - (k != 0)), k=k))
add("eye", lambda f: (x := f(3, 4, free=[0])) + tf.eye(tf.shape(x)[0], 4))
add(
    "tensor-diagonal",
    lambda f: [x := tf.linalg.tensor_diag(f(2, 3)), tf.linalg.tensor_diag_part(x)],
)

# Shapes and indexing

for number, index in enumerate(
    [np.s_[-1], np.s_[1:, ::-1], np.s_[..., None, -2], np.s_[:-1, 9:], np.s_[-2::-1, 1]]
):
    add(f"slice-free-{number}", lambda f, index=index: f(4, 5, 6, free=[0, 1])[index])
add("slice-by-shape", lambda f: f(9, 6)[: tf.shape(f(4, free=[0]))[0], 1])
add("index-computed", lambda f: f(4, 5, 6)[1:, f.of(np.int32(-2)), None, f.of(np.int32(3))])
add("index-computed-last", lambda f: f(4, 5, 6)[..., f.of(np.int32(1)), 2:])
add("slice-computed", lambda f: tf.slice(f(4, 6), [1, f.of(np.int32(2))], [-1, 3]))
at_the_call("slice-fed", lambda f: f(6, 3)[f.of(np.int32(2)) :])
at_the_call("reshape-fed", lambda f: tf.reshape(f(6, 2), f.of(np.int32([3, -1]))))
add(
    "slice-update",
    lambda f: raw.TensorStridedSliceUpdate(
        input=f(4, 5), begin=[3, 1], end=[0, 4], strides=[-2, 1], value=f(2, 3)
    ),
)
add("split-free", lambda f: tf.split(f(4, 6, free=[0, 1]), 3, 1))
add("split-sizes-free", lambda f: tf.split(f(7, 2, free=[0]), [2, -1, 1]))
add("unstack-free", lambda f: tf.unstack(f(3, 2, free=[0]), 3))
add("tile-free", lambda f: tf.tile(f(1, 3), [tf.shape(f(4, free=[0]))[0], 2]))
add("pad-free", lambda f: tf.pad(x := f(3, 2, free=[0]), [[0, tf.shape(x)[0]], [1, 0]]))
add("repeat", lambda f: tf.repeat(f(2, 3, free=[0]), 2, 1))
add("mesh", lambda f: tf.meshgrid(f(3, free=[0]), f(4)))
add("linspace", lambda f: [tf.linspace(f(), 3.0, 5), raw.LinSpace(start=f(), stop=2.0, num=4)])
add("ranges", lambda f: [tf.range(0.5, 3, 0.7), tf.range(9, 2, -3), tf.range(0, 0)])
add("mask", lambda f: tf.sequence_mask(f.ints(0, 5, 3), tf.shape(f(6, free=[0]))[0]))
at_the_call("mask-to-longest", lambda f: tf.sequence_mask(f.ints(0, 5, 3)))
at_the_call("boolean-mask", lambda f: tf.boolean_mask(f(4, 2), f.of([True, False, True, True])))
add(
    "shapes",
    lambda f: [
        *tf.shape_n([x := f(2, 3, free=[0]), x[0]], tf.int64),
        tf.broadcast_dynamic_shape([3, 1], tf.shape(x[:1])),
    ],
)
add(
    "permutation",
    lambda f: [
        tf.math.invert_permutation(f.of(np.int32([2, 0, 1]))),
        *v1.setdiff1d([4, 1, 3], [1]),
    ],
)
add("gather-batch", lambda f: tf.gather(f(2, 3, 5, 2), f.ints(0, 5, 2, 4), axis=2, batch_dims=1))
values_only(
    "gather-negative-batch",
    lambda f: tf.gather(f(2, 3, 5), f.ints(0, 5, 2, 3, 4), axis=-1, batch_dims=-1),
)
add("gather-nd", lambda f: tf.gather_nd(f(3, 4, 2), f.ints(0, 3, 5, 2, 2)))
add("gather-nd-batch", lambda f: tf.gather_nd(f(3, 4, 2), f.ints(0, 4, 3, 5, 1), batch_dims=1))
add("scatter-nd", lambda f: tf.scatter_nd(f.ints(0, 3, 9, 2), f(9, 2), [3, 4, 2]))
for kind in ["Update", "Add", "Sub", "Max", "Min"]:
    add(
        f"scatter-{kind}",
        lambda f, kind=kind: getattr(raw, f"TensorScatter{kind}")(
            tensor=f(4, 3), indices=[[2], [0]], updates=f(2, 3)
        ),
    )
for kind in ["Sum", "Prod", "Max", "Min"]:
    values_only(
        f"segments-{kind}",
        lambda f, kind=kind: getattr(raw, f"UnsortedSegment{kind}")(
            data=f(3, 3, 2), segment_ids=f.ints(-1, 3, 3, 3), num_segments=4
        ),
    )
values_only(
    "to-dense",
    lambda f: raw.SparseToDense(
        sparse_indices=[[0, 1], [2, 0]], output_shape=[3, 2], sparse_values=f(2), default_value=5.0
    ),
)
add("stitch", lambda f: tf.dynamic_stitch([[0, 3], [[2], [1]]], [f(2, 3), f(2, 1, 3)]))
add(
    "reverse-sequence",
    lambda f: tf.reverse_sequence(f(5, 3, 2, free=[0, 1]), f.ints(0, 6, 3, free=[0]), 0, 1),
)
add("roll", lambda f: tf.roll(f(4, 5, free=[0]), [1, -7, 2], [0, 1, 0]))
add("one-hot-first", lambda f: tf.one_hot(f.ints(-1, 5, 2, 3), 4, axis=0, dtype=tf.int64))


@pytest.mark.parametrize("name", CASES)
def test_op(name):
    build, options = CASES[name]
    compare(build, **options)
