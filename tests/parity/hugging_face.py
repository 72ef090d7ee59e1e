"""Hugging Face's Llama, and the example's modules beside it."""

import importlib
import warnings
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def imported(folder, name):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.syspath_prepend(ROOT / folder)
        return importlib.import_module(name)


# This keeps `transformers` from loading a torchvision that does not fit this PyTorch.
imported("benchmarks", "detectors")
llama = importlib.import_module("transformers.models.llama.modeling_llama")
