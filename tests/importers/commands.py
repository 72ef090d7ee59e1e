"""Runs `ngraph-ir` on a model that is in memory."""

import json

import onnx

from ngraph_ir.cli import main


class Commands:
    """The model is written to the current folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, model, line, *more, status=0):
        path = "m.onnx" if isinstance(model, onnx.ModelProto) else "m.pb"
        if not isinstance(model, str):
            with open(path, "wb") as file:
                file.write(model if isinstance(model, bytes) else model.SerializeToString())
        command, *flags = line.split()
        assert main([command, model if isinstance(model, str) else path, *flags, *more]) == status
        self.out, self.err = self._capsys.readouterr()
        return self.out

    def json(self, model, line, *more, status=0):
        return json.loads(self(model, line, "--json", *more, status=status))
