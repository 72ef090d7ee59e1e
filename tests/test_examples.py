"""The programs in `examples/` run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_digits_mlp_ends_with_its_accuracy_on_held_out_samples(tmp_path):
    command = [sys.executable, EXAMPLES / "digits_mlp.py"]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    reported = re.fullmatch(r"test accuracy: (0\.\d{3})", output.stdout.splitlines()[-1])
    assert reported, output.stdout
    assert float(reported[1]) >= 0.96
