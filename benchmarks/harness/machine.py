"""The hardware and software that a run was measured on."""

import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

PACKAGES = [
    *("ngraph-ir", "llvmlite", "numpy", "torch", "jax", "jaxlib", "onnxruntime", "openvino"),
    "llama-cpp-python",
]


def usable_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def keep_cpus(count: int) -> None:
    """Children inherit this, and it is the only limit on threads that every engine obeys."""
    os.sched_setaffinity(0, usable_cpus()[:count])


def _processor() -> str:
    """A virtual machine may give a vague name, so the numbers that tell the design are added."""
    text = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(.+?)[ \t]*: (.*)", text, re.MULTILINE))
    facts = [f"{key} {fields[key]}" for key in ("cpu family", "model") if key in fields]
    facts += [flag for flag in ("avx2", "avx512f") if flag in fields.get("flags", "").split()][-1:]
    return ", ".join([fields.get("model name", platform.machine()), *facts])


def first_card() -> str:
    from ngraph_ir import DeviceError
    from ngraph_ir.transformers.gpu.discovery import list_cards

    try:
        return list_cards()[0].name
    except DeviceError as error:
        raise SystemExit(error) from None


def describe() -> dict[str, Any]:
    versions = {name: found.version for name in PACKAGES for found in distributions(name=name)}
    return {
        "cpu": _processor(),
        "threads": len(usable_cpus()),
        "versions": {"Python": platform.python_version(), **versions},
    }
