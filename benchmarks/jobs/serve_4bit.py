"""`serve` on MiniLM with 4-bit weights, in blocks of 32, and float32 activations."""

from functools import partial

from jobs import serve

TARGET, MEMORY_TARGET = 1.1, 1.5
# ONNX Runtime differs from itself by under 2e-6, so the usual tolerance holds.

make_data = partial(serve.make_data, model="minilm_4bit")
with_ngraph_ir = serve.with_ngraph_ir
with_onnxruntime = serve.with_onnxruntime
with_openvino = serve.with_openvino
