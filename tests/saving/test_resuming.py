"""A run that is saved, killed and resumed in another process is the unbroken run, bit for bit."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir import nn

from . import models


def test_resuming_after_a_kill(transformer_factory, tmp_path, request):
    if request.config.option.gpu not in (None, "real"):
        pytest.skip("another process has no emulated card")
    backend = transformer_factory.name
    killed = subprocess.run([sys.executable, models.__file__, backend, tmp_path], check=False)
    assert killed.returncode == -signal.SIGKILL
    rest = range(models.STEPS // 2, models.STEPS)
    unbroken = models.losses(models.start(backend, seed=0), range(models.STEPS))[rest.start :]

    assert models.losses(ng.load(tmp_path / "run.safetensors"), rest) == unbroken

    # This model is not the first of its process, and starts from other weights and another key.
    rebuilt = models.start(backend, seed=1)
    assert models.losses(rebuilt, rest) != unbroken
    saver = nn.Saver()
    saver.setup_restore(rebuilt.transformer, rebuilt, tmp_path / "run")
    saver.restore()
    assert models.losses(rebuilt, rest) == unbroken


def test_resuming_a_jit_function(reference, tmp_path):
    def build():
        layer, optimiser = nn.Affine(nn.GlorotInit(), 2), nn.Adam(0.1)
        return ng.jit(lambda x: optimiser(ng.squared_L2(layer(ng.dropout(x)), out_axes=())))

    x = ng.tensor(np.ones((9, 4)), ["F", "N"])
    first, second, saver = build(), build(), nn.Saver()
    first(x)
    with pytest.raises(TypeError, match=r"function\.compile"):
        ng.save(tmp_path / "run", first)
    ng.save(tmp_path / "run", first.compile(x))
    saver.setup_save(first.transformer, first.compile(x))
    saver.save(tmp_path / "run")
    saver.setup_restore(second.transformer, second.compile(x), tmp_path / "run")
    saver.restore()
    loaded = ng.load(tmp_path / "run")
    for _ in range(3):
        assert float(first(x)) == float(second(x)) == loaded(x)[0]
