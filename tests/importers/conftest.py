import pytest


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    from .commands import Commands  # It needs `onnx`, which the other formats' tests do not.

    monkeypatch.chdir(tmp_path)
    return Commands(capsys)
