"""Pretrained ONNX models from Hugging Face, and the engines that run them."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs

from harness.engines import PEER_CACHE_VARIABLE
from harness.workload import Step

Arrays = dict[str, np.ndarray]
Data = tuple[Path, Arrays]
Model = Callable[[Arrays], Arrays]
Shapes = dict[str, tuple[int, ...]]

_SCRIPTS = Path(__file__).parents[1]
_PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
# The form that `narrow_onnx.py` gives each of these, and the float32 model that it starts from.
_NARROWED = {
    "minilm_float16": ("float16", "minilm"),
    "minilm_4bit": ("4bit", "minilm"),
    "llama_int8": ("dynamic", "llama"),
    "llama_4bit": ("4bit", "llama"),
    "llama_4bit_level4": ("4bit_level4", "llama"),
    "resnet50_int8": ("qdq", "resnet50_any_size"),
    "resnet50_qoperator": ("qoperator", "resnet50_any_size"),
}


def cache_folder() -> Path:
    return platformdirs.user_cache_path("ngraph-ir-models", ensure_exists=True)


def model_path(name: str) -> Path:
    """Downloads a model, or has `export_onnx.py` or `narrow_onnx.py` make it, once.

    With "_any_size" after its name, an image model has a free height and width too.
    """
    if name in _PUBLISHED:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*_PUBLISHED[name]))
    path = cache_folder() / f"{name}.onnx"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        if name in _NARROWED:
            form, source = _NARROWED[name]
            command = [_SCRIPTS / "narrow_onnx.py", form, model_path(source)]
        else:
            command = [_SCRIPTS / "export_onnx.py", name]
        # A process of its own, so that no engine loads PyTorch or ONNX Runtime.
        subprocess.run([sys.executable, "-E", *command, partial], check=True)
        partial.replace(path)
    return path


def padded_tokens(rng: np.random.Generator, batch: int, tokens: int) -> Arrays:
    """Random text, whose rows after the first end in padding."""
    lengths = np.linspace(tokens, tokens / 2, batch)[:, None]
    return {
        "input_ids": rng.integers(1000, 30000, (batch, tokens)),
        "attention_mask": (np.arange(tokens) < lengths).astype(np.int64),
    }


def sentences(rng: np.random.Generator, batch: int, tokens: int) -> Arrays:
    """The inputs of MiniLM."""
    types = np.zeros((batch, tokens), np.int64)
    return padded_tokens(rng, batch, tokens) | {"token_type_ids": types}


def phonemes(rng: np.random.Generator, count: int) -> Arrays:
    """The inputs of Piper, without noise. A 0 follows each phoneme, and 1 and 2 are the ends."""
    spoken = np.stack([rng.integers(14, 120, count), np.zeros(count, np.int64)], 1)
    ids = np.array([[1, 0, *spoken.flat, 2]])
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}


def picture(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Channels of bytes, in smooth patches, so that places differ in more than their noise."""
    patches = rng.uniform(0, 255, (3, 17, 22))
    rows, columns = (
        np.maximum(1 - abs(np.linspace(0, few - 1, many)[:, None] - np.arange(few)), 0)
        for many, few in zip((height, width), patches.shape[1:], strict=True)
    )
    return (rows @ patches @ columns.T).astype(np.uint8)


def pixels(images: np.ndarray) -> Arrays:
    """The inputs of ResNet-50, from a batch of pictures in bytes."""
    return {"pixel_values": images.astype(np.float32) / 64 - 2}


def ngraph_ir_model(path: Path, shapes: Shapes | None = None) -> Model:
    from ngraph_ir.importers import load_model

    return load_model(path, inputs=shapes)


def onnxruntime_model(path: Path) -> Model:
    """Its disk cache is the optimised model, which it then need not optimise again."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    if cache := os.environ.get(PEER_CACHE_VARIABLE):
        optimised = Path(cache, path.name)
        if optimised.exists():
            path = optimised
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        else:
            options.optimized_model_filepath = str(optimised)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda arrays: dict(zip(names, session.run(names, arrays), strict=True))


def openvino_model(path: Path, shapes: Shapes | None = None, rounds: bool = False) -> Model:
    """If it `rounds`, what is multiplied by 4-bit weights is first made 8-bit, as by default."""
    # The package's model converter may send usage data when it is imported, and is not needed.
    sys.modules["openvino.tools.ovc"] = None
    import openvino

    core = openvino.Core()
    if cache := os.environ.get(PEER_CACHE_VARIABLE):
        core.set_property({"CACHE_DIR": cache})
    # Given the path, it does not read the file if its cache has the model.
    model = path
    if shapes:
        model = core.read_model(path)
        model.reshape(shapes)
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": cores()}
    if not rounds:
        options["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0
    compiled = core.compile_model(model, "CPU", options)
    request = compiled.create_infer_request()
    # An output also has the names of the tensors that were merged with it.
    places = {name: place for place, port in enumerate(compiled.outputs) for name in port.names}

    def run(arrays: Arrays) -> Arrays:
        outputs = request.infer(arrays, share_inputs=True).to_tuple()
        return {name: outputs[place] for name, place in places.items()}

    return run


def cores() -> int:
    return int(os.environ.get("NGRAPH_NUM_THREADS") or len(os.sched_getaffinity(0)))


def _step(model: Model, arrays: Arrays) -> Step:
    return Step(lambda: model(arrays), dict)


def _shapes(arrays: Arrays) -> Shapes:
    return {name: array.shape for name, array in arrays.items()}


def with_ngraph_ir(data: Data) -> Step:
    path, arrays = data
    return _step(ngraph_ir_model(path, _shapes(arrays)), arrays)


def with_free_lengths(data: Data) -> Step:
    path, arrays = data
    return _step(ngraph_ir_model(path), arrays)


def with_free_sides(data: Data) -> Step:
    path, arrays = data
    return _step(ngraph_ir_model(model_path(f"{path.stem}_any_size")), arrays)


def with_onnxruntime(data: Data) -> Step:
    path, arrays = data
    return _step(onnxruntime_model(path), arrays)


def with_openvino(data: Data) -> Step:
    """Compiled for the arrays' shapes, as ours is."""
    path, arrays = data
    return _step(openvino_model(path, _shapes(arrays)), arrays)
