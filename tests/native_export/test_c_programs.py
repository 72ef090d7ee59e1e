"""C and C++ programs link exports with libc, libm and pthreads alone."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from importers.onnx_models import normal, resnet

import ngraph_ir as ng
from ngraph_ir.cli import main
from ngraph_ir.importers import load_model

from .graphs import classifier, cpu, tokens
from .loading import LIBRARIES, STRICT

EXAMPLE = Path(__file__).parents[2] / "examples" / "run_exported.c"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is about x86-64")


def built(folder, source, *arguments, compiler="gcc"):
    if isinstance(source, str):
        (folder / "main.c").write_text(source)
        source = folder / "main.c"
    standard = "-std=c++11" if compiler == "g++" else "-std=c99"
    command = [
        compiler,
        standard,
        *STRICT,
        f"-I{folder}",
        source,
        *arguments,
        "-o",
        folder / "main",
    ]
    subprocess.run(command, check=True)
    return folder / "main"


def ran(*command, inputs=()):
    given = b"".join(x.tobytes() for x in inputs)
    return subprocess.run([*map(str, command)], input=given, capture_output=True, timeout=60)


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_the_example_gives_pythons_bits_at_two_lengths(library, kind):
    export = library.export
    program = built(Path(export.header).parent, EXAMPLE, export.object, "-fPIE", kind, *LIBRARIES)
    for n, t in (1, 3), (37, 20):
        done = ran(program, export.weights, 2, n, t, inputs=[tokens(n, t)])
        assert (done.returncode, done.stderr.decode()) == (
            0,
            f"scores: {n} 5\nhidden: {n} {t} 96\n",
        )
        assert done.stdout == b"".join(x.tobytes() for x in library.python(tokens(n, t)))
    done = ran(program, export.weights, 1, 2, 3, inputs=[tokens(2, 2)])
    assert done.returncode == 1
    assert done.stderr == b"run: the input 'ids' has 16 bytes, but at these lengths it takes 24\n"


def test_the_command_compiles_an_onnx_file(tmp_path, capsys):
    (tmp_path / "net.onnx").write_bytes(resnet().SerializeToString())
    assert main(["compile", str(tmp_path / "net.onnx"), str(tmp_path / "model.o")]) == 0
    assert capsys.readouterr().out.endswith("free lengths: batch\nserves: any lengths\n")
    program, model = (
        built(tmp_path, EXAMPLE, tmp_path / "model.o", *LIBRARIES),
        load_model(resnet()),
    )
    for image in normal(1, 3, 32, 32), normal(40, 3, 32, 32):
        done = ran(program, tmp_path / "model.weights", 2, len(image), inputs=[image])
        assert done.stdout == model(image=image)["logits"].tobytes()


def test_the_manuals_program_runs(tmp_path, monkeypatch):
    page = (EXAMPLE.parents[1] / "docs" / "export-native.md").read_text(encoding="utf-8")
    python, c = (re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "c"))
    monkeypatch.chdir(tmp_path)
    exec(python, {})
    assert ran(built(tmp_path, c, "classifier.o", *LIBRARIES)).stdout == b"0.1\n"


def test_only_the_four_functions_are_visible(library):
    listed = ran("nm", "--extern-only", "--defined-only", library.export.object).stdout.split()
    assert listed[2::3] == [b"model_create", b"model_destroy", b"model_run", b"model_shapes"]


NAMES = [
    'a"b',
    "*/ int broken; /*",
    "what??/",
    "ends in \\",
    "two\nlines",
    "größe",
    "int",
    "INT",
    "%s%n",
    "名",
]
TWO_MODELS = """
#include <stdio.h>
#include "model.h"
#include "awkward.h"
#include "awkward.h"

int main(int argc, char **argv) {
    const char *names[][AWKWARD_INPUTS + 1] = {
        AWKWARD_LENGTHS_NAMED, AWKWARD_INPUTS_NAMED, AWKWARD_OUTPUTS_NAMED};
    int64_t lengths[AWKWARD_LENGTHS] = {-1};
    model_model *first;
    awkward_model *second;
    awkward_error error;
    if (argc != 3 || model_create(&first, argv[1], 2, NULL)) return 1;
    if (awkward_create(&second, argv[2], 2, NULL)) return 2;
    for (int kind = 0; kind < 3; kind++)
        for (const char **name = names[kind]; *name; name++) printf("%s|", *name);
    if (awkward_shapes(second, lengths, NULL, NULL, &error) != AWKWARD_BAD_LENGTHS) return 3;
    printf("%s|%d %d", error.text, AWKWARD_INPUT_INT, AWKWARD_INPUT_INT_1);
    model_destroy(first);
    awkward_destroy(second);
    return 0;
}
"""


def test_two_models_link_into_one_program_and_names_stay_text(library, tmp_path):
    axis = ng.make_axis(name="%s*/??/\n\\")
    inputs = [ng.placeholder([axis], name=name) for name in NAMES]
    results = {name: -x for name, x in zip(NAMES[::-1], inputs, strict=True)}
    export = ng.export_native(tmp_path / "awkward", ng.computation(results, *inputs))
    assert Path(export.header).read_bytes().isascii()
    objects = library.export.object, export.object, f"-I{Path(library.export.header).parent}"
    error = f"one of the lengths ({axis.name}=-1) is negative"
    for compiler in "gcc", "g++":
        program = built(tmp_path, TWO_MODELS, *objects, *LIBRARIES, compiler=compiler)
        done = ran(program, library.export.weights, export.weights)
        assert done.stdout.decode().split("|") == [axis.name, *NAMES, *NAMES[::-1], error, "6 7"]


def test_a_program_that_flushes_subnormal_numbers_gets_the_same_bits(tmp_path):
    x = ng.placeholder({"N": None})
    export = ng.export_native(tmp_path / "model", ng.tanh(x * 0.25))
    program = built(tmp_path, EXAMPLE, export.object, "-ffast-math", *LIBRARIES)
    tiny = np.full(200_000, 2e-38, np.float32)
    done = ran(program, export.weights, 2, len(tiny), inputs=[tiny])
    assert done.stdout == (tiny * np.float32(0.25)).tobytes()


def test_threads_that_cannot_start_are_an_error(library):
    export = library.export
    program = built(Path(export.header).parent, EXAMPLE, export.object, *LIBRARIES)
    limited = 'ulimit -v 131072 -s 8192; exec "$@"'
    done = ran("bash", "-c", limited, "bash", program, export.weights, 1000, 1, 1)
    assert done.returncode == 1 and done.stderr.startswith(b"create: cannot start 1000 threads: ")


@on_x86
def test_only_kernels_go_beyond_the_baseline(library):
    text = ran("objdump", "-d", "--no-show-raw-insn", library.export.object).stdout.decode()
    found = {True: set(), False: set()}
    for function in text.split("\n\n")[2:]:
        head, *lines = function.strip().splitlines()
        found["." in head] |= {line.split()[1] for line in lines if "\t" in line and ":" in line}
    later = {
        "andn",
        "bzhi",
        "lzcnt",
        "movbe",
        "mulx",
        "popcnt",
        "rorx",
        "sarx",
        "shlx",
        "shrx",
        "roundsd",
    }
    assert "cpuid" in found[False] and found[True]
    assert not [name for name in found[False] if name[0] in "vk" or name in later]


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"it needs {programs}")


@pytest.mark.slow
@on_x86
@needs("qemu-x86_64")
@pytest.mark.parametrize(
    ("name", "processor", "error"),
    [
        ("baseline", "qemu64", None),
        ("avx2", "max", None),
        ("avx2", "qemu64", "processor lacks avx2"),
        ("avx2", "max,-fma", "processor lacks fma"),
        ("avx2", "max,level=6", "processor lacks avx2"),
        ("avx512", "max", "processor lacks avx512f"),
    ],
)
def test_on_emulated_processors(name, processor, error, tmp_path):
    results, ids = classifier()
    export = ng.export_native(tmp_path / "model", results, instruction_set=name)
    program = built(tmp_path, EXAMPLE, export.object, *LIBRARIES)
    command = "qemu-x86_64", "-cpu", processor, program, export.weights, 1, 8, 16
    done = ran(*command, inputs=[tokens(8, 16)])
    if error:
        assert done.returncode == 1 and error in done.stderr.decode()
    else:
        wanted = cpu(instruction_set=name).computation(list(results.values()), ids)(tokens(8, 16))
        assert done.stdout == b"".join(x.tobytes() for x in wanted)


@pytest.mark.slow
@needs("qemu-aarch64", "aarch64-linux-gnu-gcc")
def test_an_export_for_arm_runs_there(tmp_path):
    model = load_model(resnet(), transformer=ng.transformers.make_transformer_factory("numpy")())
    export = ng.export_native(tmp_path / "model", model, instruction_set="neon")
    options = "-static", "-lm", "-lpthread"
    program = built(tmp_path, EXAMPLE, export.object, *options, compiler="aarch64-linux-gnu-gcc")
    for image in normal(1, 3, 32, 32), normal(9, 3, 32, 32):
        done = ran("qemu-aarch64", program, export.weights, 2, len(image), inputs=[image])
        wanted = model(image=image)["logits"].ravel()
        np.testing.assert_allclose(np.frombuffer(done.stdout, np.float32), wanted, 1e-4, 1e-4)
