"""The hardware and software that a run was measured on."""

import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

PACKAGES = ["ngraph-ir", "llvmlite", "numpy", "torch", "jax", "jaxlib", "onnxruntime", "openvino"]


def usable_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def describe() -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    versions = {name: found.version for name in PACKAGES for found in distributions(name=name)}
    return {
        "cpu": model[1] if model else platform.machine(),
        "threads": len(usable_cpus()),
        "versions": {"Python": platform.python_version(), **versions},
    }
