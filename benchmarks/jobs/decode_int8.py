"""`decode` with int8 weights, and activations that are quantised as it runs."""

from functools import partial

from jobs import decode

TARGET, MEMORY_TARGET = 1.1, 1.5
# ONNX Runtime differs from itself by up to 0.024.
TOLERANCE = 0.05

make_data = partial(decode.make_data, model="llama_int8")
with_ngraph_ir = decode.with_ngraph_ir
with_onnxruntime = decode.with_onnxruntime
with_openvino = decode.with_openvino
