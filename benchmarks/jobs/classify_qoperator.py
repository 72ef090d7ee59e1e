"""`classify` on ResNet-50 in int8, as `QLinearConv` and its kin."""

from functools import partial

from jobs import classify

TARGET, MEMORY_TARGET = 1.1, 1.5
# ONNX Runtime runs the same kernels whether it optimises or not, and so equals itself. A flipped
# rounding goes as far as in `classify_int8`.
TOLERANCE = 0.06
LEFT_OUT = {"openvino": "it cannot read a `QLinearConv` with a scale for each channel"}

make_data = partial(classify.make_data, model="resnet50_qoperator")
with_ngraph_ir = classify.with_ngraph_ir
with_onnxruntime = classify.with_onnxruntime
