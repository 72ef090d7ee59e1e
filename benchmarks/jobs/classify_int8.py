"""`classify` on ResNet-50 in int8, as pairs of `QuantizeLinear` and `DequantizeLinear`."""

from functools import partial

from jobs import classify

TARGET, MEMORY_TARGET = 1.1, 1.5
# ONNX Runtime differs from itself by up to 0.028.
TOLERANCE = 0.06
LEFT_OUT = {"openvino": "it differs from ONNX Runtime by up to 0.14, as far as float32 does"}

make_data = partial(classify.make_data, model="resnet50_int8")
with_ngraph_ir = classify.with_ngraph_ir
with_onnxruntime = classify.with_onnxruntime
