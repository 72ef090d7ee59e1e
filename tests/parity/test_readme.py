"""The README's first example, which downloads its model."""

import re
from pathlib import Path

import numpy as np
import onnxruntime

README = Path(__file__).parents[2] / "README.md"


def test_the_first_example_agrees_with_onnx_runtime():
    block = r"<!-- downloads a model -->\n```python\n(.*?)```"
    (code,) = re.findall(block, README.read_text(encoding="utf-8"), re.DOTALL)
    exec(code, reader := {})

    ids = reader["ids"]
    feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    path = reader["hf_hub_download"](reader["name"], "onnx/model.onnx")
    (expected,) = onnxruntime.InferenceSession(path).run(None, feeds)
    np.testing.assert_allclose(reader["outputs"]["last_hidden_state"], expected, atol=1e-4)
