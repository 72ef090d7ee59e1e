"""Links an export as a shared library, and calls it as its header says."""

import ctypes
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np

import ngraph_ir as ng

# No libgcc, and no symbol left for the process to supply.
LIBRARIES = ["-nodefaultlibs", "-Wl,--no-undefined", "-lm", "-lpthread", "-lc"]
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-trigraphs", "-Wl,--fatal-warnings"]


class NativeError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status, self.text = status, text


class Library:
    def __init__(self, export):
        self.export, self.header = export, Path(export.header).read_text()
        path = f"{export.object}.so"
        command = ["gcc", "-shared", "-Wl,-z,text", export.object, "-o", path, *LIBRARIES]
        subprocess.run(command, check=True)
        self._library = ctypes.CDLL(path)
        self.rank = int(re.search(r"lengths\[(\d+)\];", self.header)[1])
        names = re.findall(r"_(?:IN|OUT)PUT_\w+, /\* (\w+) \[", self.header)
        dtypes = [np.dtype(getattr(ml_dtypes, name, name)) for name in names]
        self.input_types, self.output_types = np.split(np.array(dtypes), [len(export.inputs)])
        statuses = re.findall(rf"{export.name.upper()}_(\w+) = (\d)", self.header)
        self._statuses = {int(number): name for name, number in statuses}

    def function(self, name):
        return getattr(self._library, f"{self.export.name}_{name}")

    def call(self, name, *arguments):
        error = ctypes.create_string_buffer(1024)
        given = [x.ctypes if isinstance(x, np.ndarray) else x for x in arguments]
        if status := self.function(name)(*given, error):
            raise NativeError(self._statuses[status], error.value.decode(errors="replace"))

    def create(self, threads=1, weights=None):
        handle = ctypes.c_void_p()
        self.call(
            "create", ctypes.byref(handle), bytes(Path(weights or self.export.weights)), threads
        )
        return Model(self, handle)


class Model:
    def __init__(self, library, handle):
        self.library, self.handle, self.export = library, handle, library.export

    def __del__(self):
        self.library.function("destroy")(self.handle)

    def shapes(self, lengths):
        """Of the inputs, and of the outputs."""
        counts, width = (self.export.inputs, self.export.outputs), 2 + self.library.rank
        tables = [np.zeros((len(names), width), np.int64) for names in counts]
        self.library.call("shapes", self.handle, np.array(lengths, np.int64), *tables)
        return [[tuple(row[2 : 2 + row[1]]) for row in table.tolist()] for table in tables]

    def run_into(self, lengths, inputs, outputs):
        tables = [
            np.array([(x.ctypes.data, x.nbytes) for x in xs], np.int64) for xs in (inputs, outputs)
        ]
        self.library.call("run", self.handle, np.array(lengths, np.int64), *tables)

    def __call__(self, lengths, *inputs):
        shapes = self.shapes(lengths)[1]
        outputs = list(map(np.empty, shapes, self.library.output_types))
        self.run_into(lengths, [np.ascontiguousarray(x) for x in inputs], outputs)
        return outputs


def exported(folder, graph, transformer=None, threads=1, **options):
    export = ng.export_native(folder / "model", graph, transformer, **options)
    return Library(export).create(threads)


def bits(arrays):
    return [(x.dtype, x.shape, x.tobytes()) for x in map(np.asarray, arrays)]
