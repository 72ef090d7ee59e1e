"""`serve` on the published int8 MiniLM, whose activations are quantised as it runs."""

from functools import partial

from jobs import serve

TARGET, MEMORY_TARGET = 1.1, 1.5
# ONNX Runtime differs from itself by up to 0.15, though on most calls by under 1e-6.
TOLERANCE = 0.3

make_data = partial(serve.make_data, model="minilm_int8")
with_ngraph_ir = serve.with_ngraph_ir
with_onnxruntime = serve.with_onnxruntime
with_openvino = serve.with_openvino
