"""CUDA C to machine code. NVRTC needs neither a card nor a driver."""

from __future__ import annotations

from typing import Any

from cuda.bindings import nvrtc

from ngraph_ir.caching import files

# A product and a sum are rounded separately, as NumPy does, unless the code asks for `fma`.
# NVRTC's own cache would start the driver.
_OPTIONS = ("--std=c++17", "--minimal", "--no-cache", "--fmad=false")


def compile_cubin(source: str, capability: tuple[int, int]) -> tuple[bytes, bool]:
    """The code, and whether it was found on disk."""
    options = ["--gpu-architecture=sm_{}{}".format(*capability), *_OPTIONS]
    key = f"nvrtc {_checked(nvrtc.nvrtcVersion())} {options}\n{source}"
    if (stored := files.load(key)) is not None:
        return stored, True
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status:
            log = _fetched(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            text = log.decode(errors="replace").rstrip("\0")
            raise RuntimeError(f"NVRTC failed with {status.name}:\n{text}")
        cubin = _fetched(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        _checked(nvrtc.nvrtcDestroyProgram(program))
    files.save(key, cubin)
    return cubin, False


def _fetched(program: Any, get_size: Any, get: Any) -> bytes:
    (size,) = _checked(get_size(program))
    content = bytearray(size)
    _checked(get(program, content))
    return bytes(content)


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    if returned[0]:
        raise RuntimeError(f"NVRTC failed with {returned[0].name}")
    return returned[1:]
