"""Stored bfloat16, which older versions of the `onnx` package take for float32."""

import numpy as np
import onnx
import pytest

from ngraph_ir.importers import load_model

from .onnx_models import parse


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("is_raw", [False, True])
def test_its_values(count, is_raw, tmp_path):
    values = np.arange(count, dtype=np.float32) % 100
    bits = (values.view(np.uint32) >> 16).astype(np.uint16)
    data = {"raw_data": bits.tobytes()} if is_raw else {"int32_data": bits.tolist()}
    model = parse(f"g () => (float[{count}] y) {{ y = Cast <to = 1> (w) }}")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.BFLOAT16, dims=[count], **data)
    onnx.save(model, tmp_path / "m.onnx")
    for source in model, tmp_path / "m.onnx":
        np.testing.assert_array_equal(load_model(source)()["y"], values)
