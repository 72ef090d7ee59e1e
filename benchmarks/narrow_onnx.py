"""Gives a float32 ONNX model narrow weights: `python narrow_onnx.py FORM SOURCE PATH`.

It uses ONNX Runtime's own tools, with their defaults wherever a form names no option.
"""

import sys
from functools import partial

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel

from harness import pretrained

CALIBRATION_IMAGES = 8


def _float16(source: str, path: str) -> None:
    """Its inputs and outputs stay float32."""
    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(path)


def _blocks(source: str, path: str, accuracy_level: int | None = None) -> None:
    quantizer = MatMulNBitsQuantizer(source, block_size=32, accuracy_level=accuracy_level)
    quantizer.process()
    quantizer.model.save_model_to_file(path)


class _Images(quantization.CalibrationDataReader):
    """Noise, as the jobs classify, and smooth pictures."""

    def __init__(self) -> None:
        rng = np.random.default_rng(1)
        images = [rng.integers(256, size=(3, 224, 224)) for _ in range(CALIBRATION_IMAGES // 2)]
        images += [pretrained.picture(rng, 224, 224) for _ in range(CALIBRATION_IMAGES // 2)]
        self._calls = (pretrained.pixels(image[None]) for image in images)

    def get_next(self) -> pretrained.Arrays | None:
        return next(self._calls, None)


def _static(source: str, path: str, **options: object) -> None:
    quantization.quantize_static(source, path, _Images(), per_channel=True, **options)


FORMS = {
    "float16": _float16,
    "dynamic": quantization.quantize_dynamic,
    "4bit": _blocks,
    "4bit_level4": partial(_blocks, accuracy_level=4),
    "qdq": _static,
    # The quantiser warns that this format is slow on x86 with signed activations.
    "qoperator": partial(
        _static,
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
    ),
}

if __name__ == "__main__":
    FORMS[sys.argv[1]](*sys.argv[2:])
