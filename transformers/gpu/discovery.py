"""Which cards there are, and why any cannot be used. This needs only the driver, not the extra."""

from __future__ import annotations

import ctypes
from importlib.util import find_spec
from typing import NamedTuple

from ngraph_ir.op_graph.errors import DeviceError
from ngraph_ir.transformers.gpu.driver import Driver

DRIVER_LIBRARY = "libcuda.so.1"
_CUDA_VERSION, _LEAST_CAPABILITY = 13000, (8, 0)
CONSTANTS = {
    "CUDA_ERROR_NO_DEVICE": 100,
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
}
_EXTRA = ("pycuda", "cuda.bindings", "cuda.pathfinder", "nvidia.cu13")


class CardInfo(NamedTuple):
    name: str
    capability: tuple[int, int]
    total_bytes: int


def list_cards() -> list[CardInfo]:
    """Raises DeviceError if the driver is absent or does not work."""
    try:
        library = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        raise _unusable(
            f"there is no NVIDIA driver: {DRIVER_LIBRARY} cannot be loaded",
            "install the driver, start the container with --gpus all, or use 'cpu'",
        ) from None

    def call(name: str, *arguments: object) -> None:
        status, text = library[name](*arguments), ctypes.c_char_p()
        if status == CONSTANTS["CUDA_ERROR_NO_DEVICE"]:
            raise _unusable("the NVIDIA driver sees no card", "check CUDA_VISIBLE_DEVICES")
        if status:
            library.cuGetErrorString(status, ctypes.byref(text))
            cause = (text.value or b"unknown error").decode()
            raise _unusable(f"the NVIDIA driver fails in {name}: {cause}", "run nvidia-smi")

    def number(name: str, *arguments: int) -> int:
        result = ctypes.c_int()
        call(name, ctypes.byref(result), *arguments)
        return result.value

    if (version := number("cuDriverGetVersion")) < _CUDA_VERSION:
        problem = f"the NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}"
        raise _unusable(f"{problem}, but 13.0 is needed", "install driver 580 or later")
    call("cuInit", 0)
    cards = []
    for index in range(number("cuDeviceGetCount")):
        device = number("cuDeviceGet", index)
        name, size = ctypes.create_string_buffer(256), ctypes.c_size_t()
        call("cuDeviceGetName", name, len(name), device)
        call("cuDeviceTotalMem_v2", ctypes.byref(size), device)
        major, minor = (
            number("cuDeviceGetAttribute", CONSTANTS[attribute], device)
            for attribute in CONSTANTS
            if "CAPABILITY" in attribute
        )
        cards.append(CardInfo(name.value.decode(), (major, minor), size.value))
    return cards


def require_usable(card: CardInfo) -> None:
    if card.capability < _LEAST_CAPABILITY:
        problem = "the {} has compute capability {}.{}".format(card.name, *card.capability)
        raise _unusable(f"{problem}, but 8.0 is needed", "use an Ampere card or a newer one")
    if missing := [name for name in _EXTRA if not _is_installed(name)]:
        problem = f"the gpu extra is not installed: {', '.join(missing)} cannot be found"
        raise _unusable(problem, "pip install 'ngraph-ir[gpu]'")


def open_driver(index: int) -> Driver:
    cards = list_cards()
    if index >= len(cards):
        known = ", ".join(f"gpu:{number} ({card.name})" for number, card in enumerate(cards))
        raise _unusable(f"there is no card gpu:{index}", f"the cards are: {known or 'none'}")
    require_usable(cards[index])
    try:
        from ngraph_ir.transformers.gpu.cuda_driver import CudaDriver
    except ImportError as error:
        hint = "reinstall it against the CUDA 13 toolkit: pip install --force-reinstall pycuda"
        raise _unusable(f"the gpu extra cannot be loaded: {error}", hint) from error
    return CudaDriver(index)


def _is_installed(name: str) -> bool:
    return all(find_spec(part) for part in (name.partition(".")[0], name))


def _unusable(problem: str, hint: str) -> DeviceError:
    return DeviceError(f"{problem}\n  hint: {hint}")
