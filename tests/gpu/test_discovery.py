"""What users are told where the gpu transformer cannot run. None of this needs the extra."""

import ctypes

import pytest

import ngraph_ir as ng
from ngraph_ir.cli import main
from ngraph_ir.transformers.gpu import discovery

from .support import make


class FakeDriver:
    def __init__(self, version=13000, status=0, major=9):
        self._answers = {"cuDriverGetVersion": version, "cuDeviceGetCount": 1}
        self._status, self._major = status, major

    def __getitem__(self, name):
        def function(result, *arguments):
            if name == "cuInit":
                return self._status
            if name == "cuDeviceGetName":
                result.value = b"Test Card"
            elif name == "cuDeviceGetAttribute":
                result._obj.value = {75: self._major, 76: 5}[arguments[0]]
            else:
                result._obj.value = self._answers.get(name, 2**30 * ("Mem" in name))
            return 0

        return function

    def cuGetErrorString(self, status, text):
        text._obj.value = b"driver mismatch"


@pytest.fixture
def use_driver(monkeypatch):
    real = ctypes.CDLL

    def use(driver):
        def load(name, *rest):
            return (driver or real("absent.so")) if name == "libcuda.so.1" else real(name, *rest)

        monkeypatch.setattr(ctypes, "CDLL", load)

    monkeypatch.setattr(discovery, "_EXTRA", ("numpy", "absent.package"))
    return use


@pytest.mark.parametrize(
    ("driver", "card", "message"),
    [
        (None, 0, "there is no NVIDIA driver: .*\n  hint: install the driver"),
        (FakeDriver(version=12040), 0, "is for CUDA 12.4, but 13.0 is needed\n  hint: install"),
        (FakeDriver(status=100), 0, "sees no card\n  hint: check CUDA_VISIBLE_DEVICES"),
        (FakeDriver(status=803), 0, "fails in cuInit: driver mismatch"),
        (FakeDriver(), 1, r"no card gpu:1\n  hint: the cards are: gpu:0 \(Test Card\)"),
        (FakeDriver(), -1, "a number from 0, not -1"),
        (FakeDriver(major=7), 0, "the Test Card has compute capability 7.5, but 8.0 is needed"),
        (FakeDriver(), 0, r"absent.package cannot be found\n  hint: pip install 'ngraph-ir\[gpu]'"),
    ],
)
def test_each_cause_is_named(use_driver, driver, card, message):
    use_driver(driver)
    assert "gpu" in ng.transformers.transformer_choices()
    with pytest.raises(ng.DeviceError, match=message):
        make(device_id=card)


@pytest.mark.parametrize(
    ("driver", "expected"),
    [
        (None, ["gpu unusable: there is no NVIDIA driver", "hint: install the driver"]),
        (
            FakeDriver(major=7),
            ["gpu:0 Test Card, compute capability 7.5, 1.0 GiB", "unusable: the Test", "hint: use"],
        ),
    ],
)
def test_the_command_lists_the_devices(use_driver, driver, expected, capsys, monkeypatch):
    use_driver(driver)
    monkeypatch.setenv("NGRAPH_NUM_THREADS", "3")
    assert main(["devices"]) == 0
    _, cpu, *cards = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines())
    assert cpu.startswith("cpu instruction set ") and cpu.endswith(", threads: 3")
    assert all(line.startswith(start) for line, start in zip(cards, expected, strict=True))
