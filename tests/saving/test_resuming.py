"""A run that is saved, killed and resumed in another process is the unbroken run, bit for bit."""

import signal
import subprocess
import sys

import ngraph_ir as ng
from ngraph_ir import nn

from . import models


def test_resuming_after_a_kill(transformer_factory, tmp_path):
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
