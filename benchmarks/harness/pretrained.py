"""Pretrained ONNX models from Hugging Face, and the engines that run them in float32."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import platformdirs

from harness.workload import Step

Arrays = dict[str, np.ndarray]
Data = tuple[Path, Arrays]

_EXPORTER = Path(__file__).parents[1] / "export_onnx.py"


def model_path(name: str) -> Path:
    """Downloads "minilm", "resnet50" or "distilgpt2", or makes "mobilenet_v2", on first use."""
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = platformdirs.user_cache_path("ngraph-ir-models", ensure_exists=True) / f"{name}.onnx"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        # A process of its own, so that no engine loads PyTorch.
        subprocess.run([sys.executable, "-I", _EXPORTER, name, partial], check=True)
        partial.replace(path)
    return path


def padded_tokens(rng: np.random.Generator, batch: int, tokens: int) -> Arrays:
    """Random text, whose rows after the first end in padding."""
    lengths = np.linspace(tokens, tokens / 2, batch)[:, None]
    return {
        "input_ids": rng.integers(1000, 30000, (batch, tokens)),
        "attention_mask": (np.arange(tokens) < lengths).astype(np.int64),
    }


def with_ngraph_ir(data: Data) -> Step:
    from ngraph_ir.importers.onnx.loading import load

    path, arrays = data
    model = load(path)
    return Step(lambda: model(arrays), dict)


def with_onnxruntime(data: Data) -> Step:
    import onnxruntime

    path, arrays = data
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _cores()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Step(lambda: session.run(names, arrays), lambda out: dict(zip(names, out, strict=True)))


def with_openvino(data: Data) -> Step:
    """Compiled for the arrays' shapes, as ours is."""
    # The package's model converter may send usage data when it is imported, and is not needed.
    sys.modules["openvino.tools.ovc"] = None
    import openvino

    path, arrays = data
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: array.shape for name, array in arrays.items()})
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": _cores()}
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return Step(
        lambda: request.infer(arrays, share_inputs=True),
        lambda out: {port.any_name: value for port, value in out.items()},
    )


def _cores() -> int:
    return int(os.environ.get("NGRAPH_NUM_THREADS") or len(os.sched_getaffinity(0)))
