"""The programs in `examples/` run as a user would run them."""

import difflib
import gzip
import importlib
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import ngraph_ir as ng

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_digits_mlp_ends_with_its_accuracy_on_held_out_samples(tmp_path):
    command = [sys.executable, EXAMPLES / "digits_mlp.py"]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    reported = re.fullmatch(r"test accuracy: (0\.\d{3})", output.stdout.splitlines()[-1])
    assert reported, output.stdout
    assert float(reported[1]) >= 0.96


TEXT = "the quick brown fox jumps over the lazy dög. " * 20


def run_example(name, *arguments, cwd):
    command = [sys.executable, "-X", "utf8", EXAMPLES / name, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8")


def trained(name, *arguments, cwd):
    """The last line of an example's output, once its loss has fallen and has been plotted."""
    result = run_example(name, *arguments, "--plot=loss.png", cwd=cwd)
    assert result.returncode == 0, result.stderr
    first, last = re.search(r"loss: (\S+) at first, (\S+) at last", result.stdout).groups()
    assert float(last) < float(first) / 2
    assert (cwd / "loss.png").read_bytes().startswith(b"\x89PNG")
    return result.stdout.splitlines()[-1]


def idx(array):
    shape = np.array(array.shape, ">u4")
    return bytes([0, 0, 8, array.ndim]) + shape.tobytes() + array.astype(np.uint8).tobytes()


@pytest.mark.slow
def test_fashion_cnn_learns_from_a_folder_and_refuses_a_cut_file(tmp_path):
    rng = np.random.default_rng(0)
    patterns = rng.integers(128, size=(10, 8, 8))
    for split in "train", "t10k":
        labels = rng.integers(10, size=100)
        images = patterns[labels] + rng.integers(32, size=(100, 8, 8))
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(idx(labels))
    assert trained("fashion_cnn.py", ".", "--steps=60", cwd=tmp_path) == "test accuracy: 1.000"
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(labels)[:-1])
    assert run_example("fashion_cnn.py", ".", cwd=tmp_path).stderr.startswith("cannot read train-l")


@pytest.mark.parametrize(
    "command",
    ["char_lstm.py --steps=60 --hidden=64", "gpt.py --steps=150 --context=16 --layers=1 --heads=2"],
)
@pytest.mark.slow
def test_a_language_model_learns_a_text_and_goes_on_from_a_prompt(tmp_path, command):
    (tmp_path / "text").write_text(unicodedata.normalize("NFD", TEXT), "utf-8-sig")
    sample = trained(*command.split(), "text", "--prompt=dög. the ", "--sample=90", cwd=tmp_path)
    assert len(sample) == 99 and sample.startswith("dög. the ")
    assert difflib.SequenceMatcher(None, sample, TEXT[40:139]).ratio() > 0.7


@pytest.fixture
def import_example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("utf-16"), "name its encoding with --encoding"),
        ("plain".encode("utf-16-le") * 9, "NUL characters"),
        (b"short", "has 5 characters, but training needs at least 9"),
    ],
    ids=["utf-16", "utf-16 without a mark", "short"],
)
def test_a_text_that_cannot_be_used_is_refused(import_example, tmp_path, content, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        import_example("characters").Corpus(tmp_path / "text", "utf-8-sig", least=9)


def test_gpt_samples_200_tokens_from_its_cache_without_compiling_again(
    import_example, transformer, monkeypatch
):
    gpt = import_example("gpt")
    np.random.seed(0)
    model = gpt.GPT(ng.make_axis(30, "vocabulary"), context=200, layers=2, heads=2)
    tokens = ng.placeholder({"REC": 200}, np.int32)
    uncached = transformer.computation(model(tokens), tokens)
    sampler = gpt.Sampler(model, transformer)
    steps = [sampler.read(0)]
    monkeypatch.setattr(transformer, "_compile", lambda *_: pytest.fail("compiled again"))
    while len(steps) < 200:
        steps.append(sampler.read(steps[-1][1]))
    logits, drawn = zip(*steps, strict=True)
    assert len(set(drawn)) > 10
    assert [w for w in model.variables.values() if "vocabulary" in w.axes] == [model.tokens.W]
    np.testing.assert_allclose(logits, uncached([0, *drawn[:-1]]), atol=1e-5)


@pytest.mark.slow
def test_gaussian_process_maps_the_terrain_and_knows_its_error(tmp_path):
    last = trained("gaussian_process.py", cwd=tmp_path)
    error, within = re.fullmatch(r"error elsewhere: (\S+) m; .* deviations: (\d+)%", last).groups()
    assert float(error) < 18 and 90 <= int(within) <= 98


@pytest.mark.slow
def test_pinn_finds_the_diffusivity_and_the_temperatures(tmp_path):
    result = run_example("pinn.py", "--steps=4000", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    found = re.search(r"diffusivity: (\S+), truly 0.1\n.*temperature: (\S+);", result.stdout)
    assert abs(float(found[1]) - 0.1) < 0.005 and float(found[2]) < 0.03
    assert (tmp_path / "pinn.png").read_bytes().startswith(b"\x89PNG")
