"""The example models at their full size: trained on a real card, compiled for an emulated one."""

import re
import runpy
import sys

import numpy as np
import pytest
from test_examples import EXAMPLES, TEXT, idx

import ngraph_ir as ng
from ngraph_ir.transformers.cpu import CPUTransformer

from .support import make

pytestmark = pytest.mark.gpu


class AlsoCompilesForGPU(CPUTransformer):
    kernels = 0

    def _leaves_lengths_free(self, graph):
        return False

    def _compile(self, graph, state):
        AlsoCompilesForGPU.kernels += make()._compile(graph, []).stats.kernels
        return super()._compile(graph, state)


@pytest.mark.parametrize(
    "command", ["digits_mlp.py", "fashion_cnn.py .", "char_lstm.py text", "gpt.py text"]
)
def test_an_example(command, request, tmp_path, monkeypatch, capsys, rng):
    is_real, (name, *arguments) = request.config.option.gpu == "real", command.split()
    (tmp_path / "text").write_text(TEXT, "utf-8")
    patterns = rng.integers(128, size=(10, 28, 28))
    for split in "train", "t10k":
        labels = rng.integers(10, size=200)
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(idx(patterns[labels]))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(idx(np.array(labels)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, *arguments, f"--steps={200 if is_real else 1}"])
    monkeypatch.setattr(AlsoCompilesForGPU, "kernels", 0)
    monkeypatch.setattr(
        ng.transformers, "make_transformer", make if is_real else AlsoCompilesForGPU
    )
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    output = capsys.readouterr().out
    if not is_real:
        assert AlsoCompilesForGPU.kernels > 5
    elif accuracy := re.search(r"test accuracy: (\S+)", output):
        assert float(accuracy[1]) >= 0.96
    else:
        first, last = re.search(r"loss: (\S+) at first, (\S+) at last", output).groups()
        assert float(last) < float(first) / 2
