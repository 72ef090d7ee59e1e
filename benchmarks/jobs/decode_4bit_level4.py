"""`decode_4bit` at `accuracy_level=4`, which lets an engine round activations to 8 bits."""

from functools import partial

from harness import pretrained
from jobs import decode

TARGET, MEMORY_TARGET = 1.1, 1.5
# ONNX Runtime differs from itself by up to 0.016.
TOLERANCE = 0.03

make_data = partial(decode.make_data, model="llama_4bit_level4")
with_ngraph_ir = decode.with_ngraph_ir
with_onnxruntime = decode.with_onnxruntime
with_openvino = partial(decode.decode, partial(pretrained.openvino_model, rounds=True))
