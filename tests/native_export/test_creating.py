"""`create` checks the processor and the weights."""

import os
import struct
import time
from pathlib import Path

import numpy as np
import pytest

import ngraph_ir as ng
from ngraph_ir.native_export import processors
from ngraph_ir.transformers.cpu.targets import usable_targets

from .graphs import classifier
from .loading import Library, NativeError


@pytest.fixture
def content(library):
    return Path(library.export.weights).read_bytes()


@pytest.fixture
def refusal(library, tmp_path):
    def text(content):
        (path := tmp_path / "bad.weights").write_bytes(content)
        with pytest.raises(NativeError) as caught:
            library.create(2, path)
        assert caught.value.status == "BAD_WEIGHTS"
        return caught.value.text.removeprefix(f"{path} ")

    return text


def test_the_file_is_as_the_manual_says(content):
    magic, version, nbytes, checksum = struct.unpack_from("<8sQQQ", content)
    total, factor = 0, 0x9E3779B97F4A7C15
    for position, (word,) in enumerate(struct.iter_unpack("<Q", content[32:]), 4):
        x = (word + position * factor) % 2**64
        x = (x ^ x >> 32) * factor % 2**64
        total += x ^ x >> 32
    assert (magic, version, nbytes, checksum) == (b"NGRAPHWT", 1, len(content), total % 2**64)


def test_a_constant_that_is_read_only_packed_is_stored_once(content):
    assert len(content) < 4 * (50 * 32 + 2 * 32 * 96 + 96 * 5)


def test_a_cut_file(content, refusal):
    for size in (*range(70), 4096, len(content) - 1):
        assert refusal(content[:size]) == f"is cut short: it has {size} of {len(content)} bytes"


def test_a_damaged_file(content, refusal):
    rng = np.random.default_rng(0)
    for at in (*range(80), *rng.integers(len(content), size=200), len(content) - 1):
        changed = bytearray(content)
        changed[at] ^= 1 << int(rng.integers(8))
        text = refusal(changed)
        assert at < 32 or text == "is damaged: its checksum is wrong"
    swapped = content[:64] + content[128:192] + content[64:128] + content[192:]
    assert refusal(swapped) == "is damaged: its checksum is wrong"
    assert refusal(content + b"\n").startswith(f"is damaged: it has {len(content) + 1} bytes")


def test_a_newer_file(content, refusal):
    newer = content[:8] + struct.pack("<Q", 2) + content[16:]
    assert refusal(newer) == "has the newer format 2, and this model reads format 1"


def test_a_foreign_file(library, refusal, tmp_path):
    for foreign in b"x", b"version https://git-lfs", Path(library.export.object).read_bytes():
        assert refusal(foreign) == "is not a file of ngraph_ir's weights"
    retrained = ng.export_native(tmp_path / "model", classifier(seed=1)[0])
    assert refusal(Path(retrained.weights).read_bytes()).startswith("belongs to another export")


def test_what_is_no_file(library, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    before = len(os.listdir("/proc/self/fd"))
    for name, cause in ("absent", "No such file"), (".", "Is a directory"), ("pipe", "cannot read"):
        with pytest.raises(NativeError, match=f"BAD_WEIGHTS: .*{cause}"):
            library.create(1, tmp_path / name)
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize("threads", [0, -1, 1025])
def test_a_bad_count_of_threads(library, threads):
    with pytest.raises(NativeError, match=f"threads must be from 1 to 1024, not {threads}"):
        library.create(threads)


def test_destroying_ends_the_threads_and_unmaps_the_weights(library, content, tmp_path):
    (path := tmp_path / "copy.weights").write_bytes(content)
    before = set(os.listdir("/proc/self/task"))
    model = library.create(4, path)
    started = set(os.listdir("/proc/self/task")) - before
    assert len(started) == 3 and str(path) in Path("/proc/self/maps").read_text()
    del model
    assert str(path) not in Path("/proc/self/maps").read_text()
    # Linux lists a thread for a moment after it has been joined.
    for _ in range(10_000):
        if not (started := started & set(os.listdir("/proc/self/task"))):
            break
        time.sleep(0.001)
    assert not started


@pytest.mark.skipif("avx2" not in usable_targets(), reason="it needs a feature to ask for")
@pytest.mark.parametrize("absent", [(1, 0, processors.ECX, 16), (0x7000, 0, processors.EAX, 0)])
def test_a_feature_that_the_processor_lacks(absent, monkeypatch, tmp_path):
    """It is made to look for a reserved bit, and for a leaf that no processor has."""
    monkeypatch.setitem(processors.X86_FEATURES, "fma", absent)
    export = ng.export_native(tmp_path / "model", -ng.placeholder({"F": 2}), instruction_set="avx2")
    text = "this processor lacks fma, which the model needs: it was exported for avx2"
    with pytest.raises(NativeError, match=f"BAD_PROCESSOR: {text}"):
        Library(export).create()


def test_an_object_for_another_architecture_can_be_written(tmp_path):
    export = ng.export_native(tmp_path / "model", classifier()[0], instruction_set="neon")
    # ELF's number for aarch64.
    assert struct.unpack_from("<4s14xH", Path(export.object).read_bytes()) == (b"\x7fELF", 183)
    assert export.instruction_set == "neon"
