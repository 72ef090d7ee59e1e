"""Protocol buffers are read by a subset of their schema, and bad ones are refused by cause."""

import codecs

import pytest

from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.protos import Schema

MESSAGES = {
    "Tree": "1 label: string, 2 child: Tree[], 3 notes: {string: Note}, 4 kind: Kind = OAK",
    "Note": "1 count: int64 @value, 2 words: bytes @value, 3 sizes: float[]",
}
KINDS = {"Kind": {"ASH": 0, "OAK": 1}}
SCHEMA = Schema("forest", MESSAGES, KINDS, syntax="proto2")
TEXT = """# A tree { with a comment
label: "röt{"
child { label: 'leaf' kind: ASH }
notes { key: "a" value { count: 0 sizes: [1.5, 2] } }
"""
BINARY = SCHEMA.read("Tree", TEXT.encode()).SerializeToString()


@pytest.mark.parametrize(
    "data",
    [BINARY, TEXT.encode(), codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode()],
    ids=["binary", "text", "windows"],
)
def test_every_form_of_a_file_reads_alike(data, tmp_path):
    (tmp_path / "tree").write_bytes(data)
    tree = SCHEMA.read("Tree", tmp_path / "tree")
    assert (tree.label, tree.kind, tree.child[0].kind) == ("röt{", 1, 0)
    assert tree.notes["a"].WhichOneof("value") == "count"
    assert tree.notes["a"].sizes == [1.5, 2]


def test_a_message_of_a_fuller_schema_is_read():
    subset = Schema("grove", {"Tree": "1 label: string"}, partial=["Tree"])
    assert subset.read("Tree", SCHEMA.read("Tree", BINARY)).label == "röt{"
    assert subset.read("Tree", TEXT.encode()).label == "röt{"
    with pytest.raises(TypeError, match="a Tree message, not a Note message"):
        subset.read("Tree", SCHEMA.new("Note"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (codecs.BOM_UTF8 + b"\r\n", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (BINARY[:-3], "is truncated"),
        (TEXT[:-8].encode(), "is truncated"),
        (b"\x89PNG\r\n\x1a\n\0\0", "foreign"),
        (b"<!DOCTYPE html>", "foreign"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (TEXT.encode("latin-1"), "not UTF-8 text, at line 2"),
        (TEXT.replace("kind", "kynd").encode(), "kynd"),
        (b"child {" * 5000 + b"}" * 5000, "more than 100 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_cause(data, cause):
    with pytest.raises(ModelFileError, match=cause):
        SCHEMA.read("Tree", data)


def test_binary_nesting_is_limited():
    root = tree = SCHEMA.new("Tree")
    for _ in range(150):
        tree = tree.child.add()
    with pytest.raises(ModelFileError, match="more than 100 deep"):
        SCHEMA.read("Tree", root.SerializeToString())
