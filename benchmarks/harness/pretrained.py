"""Pretrained ONNX models from Hugging Face, and the engines that run them in float32.

Run it as a script to export one: that takes a process of its own, so that no engine loads PyTorch.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

Arrays = dict[str, np.ndarray]
Runner = Callable[[Arrays], Arrays]


def model_path(name: str) -> Path:
    """Downloads "minilm", "resnet50" or "distilgpt2" on first use."""
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = platformdirs.user_cache_path("ngraph-ir-models", ensure_exists=True) / f"{name}.onnx"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        subprocess.run([sys.executable, "-I", __file__, name, partial], check=True)
        partial.replace(path)
    return path


def ngraph_ir_runner(path: Path) -> Runner:
    from ngraph_ir.importers import load_model

    return load_model(path)


def onnxruntime_runner(path: Path) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _cores()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda arrays: dict(zip(names, session.run(names, arrays), strict=True))


def openvino_runner(path: Path, example: Arrays) -> Runner:
    """Compiled for the example's shapes, as ours is."""
    # The package's model converter reports usage when it is imported, and is not needed.
    sys.modules["openvino.tools.ovc"] = None
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: array.shape for name, array in example.items()})
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": _cores()}
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda arrays: {
        port.any_name: value for port, value in request.infer(arrays, share_inputs=True).items()
    }


def _cores() -> int:
    return int(os.environ.get("NGRAPH_NUM_THREADS") or len(os.sched_getaffinity(0)))


def _export(name: str, path: str) -> None:
    import torch
    import transformers

    if name == "resnet50":
        model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        inputs, options = {"pixel_values": torch.zeros(2, 3, 224, 224)}, {}
        free = {0: "batch"}
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        tokens = torch.ones(2, 8, dtype=torch.int64)
        inputs = {"input_ids": tokens, "attention_mask": tokens.clone()}
        options, free = {"use_cache": False}, {0: "batch", 1: "sequence"}

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values: Any) -> Any:
            return self.model(**dict(zip(inputs, values, strict=True)), **options).logits

    torch.onnx.export(
        Logits().eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["logits"],
        dynamic_shapes=(tuple(free for _ in inputs),),
        external_data=False,
    )


if __name__ == "__main__":
    _export(*sys.argv[1:])
