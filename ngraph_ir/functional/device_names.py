"""The device that a name such as 'gpu:1' stands for."""

import re

from ngraph_ir.functional.devices import HOST, Device
from ngraph_ir.op_graph.errors import DeviceError


def device_named(name: str) -> Device:
    if not isinstance(name, str):
        raise TypeError(f"a device is a string such as 'cpu' or 'gpu:1', not {name!r}")
    if name == HOST.name:
        return HOST
    if match := re.fullmatch(r"gpu(?::([0-9]+))?", name):
        # The GPU back end is slow to import, and most programs never use it.
        from ngraph_ir.functional.gpu import gpu_at

        return gpu_at(int(match[1] or 0))
    raise DeviceError.at_source(
        f"there is no device {name!r}", hint="devices are spelt 'cpu', 'gpu' and 'gpu:1'"
    )
