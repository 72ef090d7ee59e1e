"""`serve` on MiniLM in float16."""

from functools import partial

from jobs import serve

TARGET, MEMORY_TARGET = 1.1, 1.5
# ONNX Runtime differs from itself by up to 0.0003. Its float16 kernels also round where other
# engines do not, so this is two units of float16's rounding.
TOLERANCE = 2 * 2**-10

make_data = partial(serve.make_data, model="minilm_float16")
with_ngraph_ir = serve.with_ngraph_ir
with_onnxruntime = serve.with_onnxruntime
with_openvino = serve.with_openvino
