"""`decode` with 4-bit weights, in blocks of 32, and float32 activations."""

from functools import partial

from jobs import decode

TARGET, MEMORY_TARGET = 1.1, 1.5
# ONNX Runtime differs from itself by under 2e-6, so the usual tolerance holds.

make_data = partial(decode.make_data, model="llama_4bit")
with_ngraph_ir = decode.with_ngraph_ir
with_onnxruntime = decode.with_onnxruntime
with_openvino = decode.with_openvino
