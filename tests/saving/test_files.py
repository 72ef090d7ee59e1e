"""Files that cannot be read, and writes that fail, for both formats."""

import copy
import errno
import os
import pickle
import random
import resource
import stat
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

import ngraph_ir as ng
from ngraph_ir import nn
from ngraph_ir.saving import archive, container

from .editing import contents, edit, refusal, seeded


class Format:
    """One variable, written and read in either way."""

    def __init__(self, name, folder):
        self.is_graph = name == "graph"
        self.path = folder / ("model.safetensors" if self.is_graph else "model.npz")
        self.w = ng.variable({"A": 6}, name="w")
        self.compress = name == "compressed"

    def write(self, value, path=None):
        transformer = seeded(3)
        transformer.set(self.w, value)
        if self.is_graph:
            return ng.save(path or self.path, self.w, transformer)
        saver = nn.Saver()
        saver.setup_save(transformer, self.w)
        saver.save(path or self.path, self.compress)

    def read(self, path):
        w, transformer, saver = self.w, seeded(0), nn.Saver()
        if self.is_graph:
            w = ng.load(path, transformer).results
        else:
            saver.setup_restore(transformer, w, path)
            saver.restore()
        assert transformer._seed == 3
        return transformer.get(w).tolist()


@pytest.fixture(params=["graph", "state", "compressed"])
def saved(request, tmp_path):
    made = Format(request.param, tmp_path)
    made.write(range(6))
    return made


def test_a_file_cut_anywhere_is_truncated(saved):
    whole = saved.path.read_bytes()
    for size in range(len(whole)):
        saved.path.write_bytes(whole[:size])
        assert refusal(saved.read, saved.path).reason == "truncated", size


def test_a_changed_byte_is_refused_or_does_no_harm(saved):
    whole, refused = saved.path.read_bytes(), 0
    for position in range(len(whole)):
        changed = whole[position] ^ 1 << position % 8
        saved.path.write_bytes(whole[:position] + bytes([changed]) + whole[position + 1 :])
        try:
            assert saved.read(saved.path) == [0, 1, 2, 3, 4, 5]
        except (ng.SavedFileError, ng.GraphError):
            refused += 1
    assert refused > len(whole) / 2


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"a,b\n1,2\n", "begins with b'a,b"),
        (b"hello", "begins with"),
        (pickle.dumps({"w": [1.0]}), "begins with"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
    ],
    ids=["csv", "short", "pickle", "lfs"],
)
def test_foreign_files(saved, content, text):
    saved.path.write_bytes(content)
    error = refusal(saved.read, saved.path)
    assert (error.reason, text in str(error)) == ("foreign", True)


def test_safetensors_and_zip_files_of_other_programs(saved):
    save_file({"w": np.zeros(6, np.float32)}, saved.path)
    assert refusal(saved.read, saved.path).reason == "foreign"
    with zipfile.ZipFile(saved.path, "w") as other:
        other.writestr("data.pkl", b"")
    assert refusal(saved.read, saved.path).reason == "foreign"


def test_a_newer_version(saved, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(container, "VERSION", 3)
        later.setattr(archive, "VERSION", 3)
        saved.write(1)
    error = refusal(saved.read, saved.path)
    assert (error.reason, "version 3" in str(error)) == ("newer", True)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_missing_file_or_folder(saved):
    absent = saved.path.parent / "absent" / saved.path.name
    for action in (saved.read, lambda path: saved.write(1, path)):
        with pytest.raises(FileNotFoundError) as caught:
            action(absent)
        assert caught.value.filename == str(absent)


def test_a_write_that_runs_out_of_room_leaves_the_previous_file(saved):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            saved.write(9)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(saved.path))
    assert saved.read(saved.path) == [0, 1, 2, 3, 4, 5]
    assert list(saved.path.parent.iterdir()) == [saved.path]


def test_modes_and_links_are_kept(saved):
    plain = saved.path.with_name("plain")
    plain.touch()
    assert saved.path.stat().st_mode == plain.stat().st_mode
    saved.path.chmod(0o640)
    link = saved.path.with_stem("latest")
    link.symlink_to(saved.path)
    saved.write(9, link)
    assert link.is_symlink()
    assert saved.read(saved.path) == [9] * 6
    assert stat.S_IMODE(saved.path.stat().st_mode) == 0o640


def test_only_regular_files_are_replaced(saved):
    pipe = saved.path.with_stem("pipe")
    os.mkfifo(pipe)
    with pytest.raises(OSError, match="not a regular file"):
        saved.write(1, pipe)
    assert pipe.is_fifo()


@pytest.fixture
def graph_file(path, reference):
    x = ng.placeholder({"N": None, "F": 4}, name="x")
    w = ng.variable(x.axes[1:], initial_value=1, metadata={"on": ("cpu", x.axes[0])})
    cost = ng.sum(ng.flatten(ng.softmax(x[1:] * w)), out_axes=())
    ng.save(path, {"cost": cost, "step": ng.assign(w, w - ng.deriv(cost, w))}, seeded(1))
    return path


@pytest.mark.parametrize(
    ("loop", "count", "change"),
    [("while", "carries", -1), ("scan", "sequences", -1), ("scan", "sequences", -7)]
    + [("scan", "sums", change) for change in (-1, 99)],
)
def test_a_loop_whose_counts_do_not_add_up_is_refused(tmp_path, loop, count, change):
    x, path = ng.placeholder({"T": 3}), tmp_path / "graph"
    total, _ = ng.scan(lambda total, term: (total + term, None), 0.0, x, "T")
    halved, _ = ng.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1]), (total, total))
    ng.save(path, ng.computation(halved, x), seeded(1))

    def changed(graph):
        next(op for op in graph["ops"] if op["op"] == loop)["with"][count] += change

    edit(path, changed)
    assert f"of a {loop} do not add up" in str(refusal(ng.load, path))


def test_an_unknown_op_means_a_newer_release(graph_file):
    edit(graph_file, lambda graph: graph["ops"][-1].update(op="wavelet"))
    error = refusal(ng.load, graph_file)
    assert (error.reason, "the op 'wavelet'" in str(error)) == ("newer", True)


def test_a_refused_file_leaves_the_transformer_as_it_was(graph_file, reference):
    edit(graph_file, lambda graph: graph["state"].append([0, graph["state"][0][1]]))
    transformer, draw = seeded(7), ng.uniform({"A": 3})
    assert "is not a value for" in str(refusal(lambda p: ng.load(p, transformer), graph_file))
    untouched = seeded(7)
    np.testing.assert_array_equal(transformer.computation(draw)(), untouched.computation(draw)())


def squarings(axes):
    axes.append({"name": "big", "length": 2**32})
    for n in range(len(axes) - 1, len(axes) + 99):
        axes.append({"rule": "product", "of": [n, n], "named_after": n})


def doublings(axes):
    axes += [{"name": name, "length": 1} for name in "ab"]
    for n in range(len(axes) - 2, len(axes) + 98, 2):
        axes += [{"flattened": [n, n + 1]}, {"flattened": [n + 1, n]}]


def nestings(axes):
    axes += [{"flattened": [n]} for n in range(len(axes) - 1, len(axes) + 99)]


@pytest.mark.parametrize(
    ("grow", "text"), [(squarings, "longer than"), (doublings, "components"), (nestings, "nested")]
)
def test_axes_past_the_limits(graph_file, grow, text):
    edit(graph_file, lambda graph: grow(graph["axes"]))
    assert text in str(refusal(ng.load, graph_file))


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_any_change_to_the_document_loads_or_is_refused(graph_file, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    original, tensors = contents(graph_file)
    rng, refused = random.Random(0), 0
    strangers = [None, -1, 0, 3, 10**30, 0.5, True, "", "add", [], [0], {}, {"op": 0}]
    for _ in range(300):
        graph = copy.deepcopy(original)
        node, key = rng.choice(list(places(graph)))
        if rng.random() < 0.2:
            del node[key]
        else:
            node[key] = rng.choice(strangers)
        container.write_file(str(graph_file), graph, tensors)
        try:
            ng.load(graph_file)
        except ng.SavedFileError:
            refused += 1
    assert refused > 150
