"""Finds and reads a GraphDef, a SavedModel, or a checkpoint with its `.meta` file."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ngraph_ir.importers import protos
from ngraph_ir.importers.errors import ModelError, ModelFileError
from ngraph_ir.importers.protos import DELIMITED, HEAD_BYTES, VARINT, Message
from ngraph_ir.importers.tensorflow.checkpoint import Checkpoint
from ngraph_ir.importers.tensorflow.graph import Nodes, Ref
from ngraph_ir.importers.tensorflow.reading import read_graph
from ngraph_ir.importers.tensorflow.schema import SCHEMA
from ngraph_ir.importers.tensorflow.state import VARIABLES

_KINDS = ("GraphDef", "MetaGraphDef", "SavedModel")
_KINDS_BY_TEXT_FIELD = {
    **dict.fromkeys(["node", "library", "versions"], "GraphDef"),
    **dict.fromkeys(["meta_info_def", "graph_def"], "MetaGraphDef"),
    **dict.fromkeys(["saved_model_schema_version", "meta_graphs"], "SavedModel"),
}
_CHECKPOINT_SUFFIX = re.compile(r"\.(meta|index|data-\d+-of-\d+)$")
_OP_TYPE = re.compile(rb"[A-Za-z_][\w>.\-]*")
_DEFAULT_SIGNATURE = "serving_default"
_MAIN_OP_SIGNATURE = "__saved_model_init_op"
_MAIN_OP_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


@dataclass
class Contents:
    nodes: Nodes
    checkpoint: Checkpoint | None = None
    # The tensors of the signature, by their keys.
    inputs: dict[str, Ref] = field(default_factory=dict)
    outputs: dict[str, Ref] = field(default_factory=dict)
    # The variables that the file calls trainable, by node name or by checkpoint key, if it says.
    trainable: Collection[str] | None = None
    # The variables that it calls local, which no checkpoint holds.
    local: Collection[str] = ()
    # The node that the file's own saver restores with, and the one that a SavedModel then runs.
    restore_op: Ref | None = None
    main_op: Ref | None = None


def recognises(source: object) -> bool:
    """Whether a path or a message is in one of TensorFlow's formats."""
    if not isinstance(source, str | os.PathLike):
        return _kind(source) is not None
    file = _graph_file(Path(source))
    if file != Path(source):
        return True
    return file.is_file() and _kind(file) is not None


def read(source: object, signature: str | None = None, checkpoint: object = None) -> Contents:
    file = _graph_file(Path(source)) if isinstance(source, str | os.PathLike) else None
    if file and file.suffix == ".meta" and not file.exists() and file != Path(str(source)):
        raise ModelFileError(
            f"{source} is a checkpoint without a graph, since there is no {file.name}\n"
            "  hint: load the graph's file, and pass checkpoint="
        )
    kind = _kind(file or source) or "GraphDef"
    message = SCHEMA.read(kind, file or source)
    if kind == "SavedModel":
        message = _serving_graph(message)
    graph_def = message if kind == "GraphDef" else message.graph_def
    if not graph_def.node:
        raise ModelFileError(f"{file or f'the {kind}'} has no nodes")
    contents = Contents(read_graph(graph_def))
    if checkpoint is not None:
        contents.checkpoint = Checkpoint(_prefix(Path(checkpoint)))  # type: ignore[arg-type]
    elif file and kind != "GraphDef":
        prefix = file.parent / "variables/variables" if kind == "SavedModel" else _prefix(file)
        # A SavedModel's variables must be there. A graph's own file may stand alone.
        is_needed = kind == "SavedModel" and any(n.op in VARIABLES for n in contents.nodes.values())
        is_old = prefix != file and prefix.is_file()
        if is_needed or is_old or Path(f"{prefix}.index").exists():
            contents.checkpoint = Checkpoint(prefix)
    signatures = {} if kind == "GraphDef" else message.signature_def
    if (chosen := _signature(signatures, signature)) is not None:
        contents.inputs, contents.outputs = _tensors(chosen.inputs), _tensors(chosen.outputs)
    if kind != "GraphDef":
        contents.trainable = _trainable(message, contents.checkpoint)
        contents.local = _collected(message, "local_variables")
        contents.restore_op = _node(contents.nodes, message.saver_def.restore_op_name, "restore op")
    if kind == "SavedModel":
        contents.main_op = _node(contents.nodes, _main_op(message), "main op")
    return contents


def _node(nodes: Nodes, name: str, role: str) -> Ref | None:
    if name and Ref.parse(name).node not in nodes:
        raise ModelFileError(f"the graph lacks its {role}, {name!r}")
    return Ref.parse(name) if name else None


def _main_op(meta_graph: Message) -> str:
    """Its name, from where TensorFlow's loader looks for it."""
    if _MAIN_OP_SIGNATURE in meta_graph.signature_def:
        return str(meta_graph.signature_def[_MAIN_OP_SIGNATURE].outputs[_MAIN_OP_SIGNATURE].name)
    lists = (meta_graph.collection_def[key].node_list.value for key in _MAIN_OP_COLLECTIONS)
    return next((names[0] for names in lists if names), "")


def _graph_file(path: Path) -> Path:
    """The file that holds the graph of a folder or a checkpoint; otherwise `path` itself."""
    for name in "saved_model.pb", "saved_model.pbtxt":
        if (path / name).is_file():
            return path / name
    prefix = _prefix(path)
    if prefix != path or not path.exists():
        meta = Path(f"{prefix}.meta")
        if meta.is_file() or Path(f"{prefix}.index").is_file():
            return meta
    return path


def _prefix(path: Path) -> Path:
    """What the names of a checkpoint's files begin with. A folder stands for its latest one."""
    state = path / "checkpoint" if path.is_dir() else path
    if state.name == "checkpoint" and state.is_file():
        # Only the name is used, since the folder has often moved since it was written.
        written = SCHEMA.read("CheckpointState", state).model_checkpoint_path
        return state.parent / re.split(r"[/\\]", written)[-1]
    if path.is_dir():
        found = list(path.glob("*.index"))
        return found[0].with_suffix("") if len(found) == 1 else path
    return Path(_CHECKPOINT_SUFFIX.sub("", str(path)))


def _kind(source: object) -> str | None:
    """Which message `source` is or holds. A file or bytes tell that by how they begin."""
    if isinstance(source, Path):
        head = protos.read_file(source, HEAD_BYTES)
    elif isinstance(source, bytes | bytearray | memoryview):
        head = bytes(source[:HEAD_BYTES])
    else:
        return kind if (kind := protos.message_type(source)) in _KINDS else None
    if protos.is_text(head):
        return _KINDS_BY_TEXT_FIELD.get(protos.first_text_field(head) or "")
    outer = list(protos.wire_fields(head))
    layout = [(each.number, each.wire_type) for each in outer[:2]]
    if layout == [(1, VARINT), (2, DELIMITED)] or layout[:1] == [(2, DELIMITED)]:
        return "SavedModel" if _is_meta_graph(outer[layout.index((2, DELIMITED))].content) else None
    if layout[:1] != [(1, DELIMITED)]:
        return None
    if _is_node(outer[0].content):
        return "GraphDef"
    return "MetaGraphDef" if _is_meta_graph(memoryview(head)) else None


def _is_node(data: memoryview) -> bool:
    fields = list(protos.wire_fields(data))[:2]
    layout = [(each.number, each.wire_type) for each in fields]
    return layout == [(1, DELIMITED), (2, DELIMITED)] and bool(
        _OP_TYPE.fullmatch(fields[1].content)
    )


def _is_meta_graph(data: memoryview) -> bool:
    """By its graph's first node or, if its list of ops is too long for that, by that list."""

    def parts(message: memoryview, number: int) -> list[memoryview]:
        fields = protos.wire_fields(message)
        return [f.content for f in fields if (f.number, f.wire_type) == (number, DELIMITED)][:1]

    lists = [ops for about in parts(data, 1) for ops in parts(about, 2)]
    names = [name for ops in lists for op in parts(ops, 1) for name in parts(op, 1)]
    nodes = [node for graph in parts(data, 2) for node in parts(graph, 1)]
    return any(map(_OP_TYPE.fullmatch, names)) or any(map(_is_node, nodes))


def _serving_graph(saved_model: Message) -> Message:
    graphs = sorted(saved_model.meta_graphs, key=lambda each: len(each.meta_info_def.tags))
    serving = [each for each in graphs if "serve" in each.meta_info_def.tags]
    if not serving and len(graphs) != 1:
        tags = [list(each.meta_info_def.tags) for each in graphs]
        raise ModelFileError(f"the SavedModel has no graph with the tag 'serve', only {tags}")
    return (serving or graphs)[0]


def _signature(signatures: Message, asked: str | None) -> Message | None:
    keys = sorted(key for key in signatures if not key.startswith("__"))
    if asked is None and len(keys) <= 1:
        return signatures[keys[0]] if keys else None
    key = asked or _DEFAULT_SIGNATURE
    if key not in keys:
        raise ModelError(f"the model has no signature {key!r}\n  hint: pass signature=, of {keys}")
    return signatures[key]


def _tensors(infos: Message) -> dict[str, Ref]:
    """By key, with `output_2` before `output_10`: a map in a message has no order of its own."""
    keys = sorted(infos, key=lambda key: re.sub(r"\d+", lambda n: n[0].zfill(20), key))
    return {key: Ref.parse(infos[key].name) for key in keys if infos[key].name}


def _trainable(meta_graph: Message, checkpoint: Checkpoint | None) -> set[str] | None:
    objects = meta_graph.object_graph_def.nodes
    if objects and checkpoint:
        pairs = zip(objects, checkpoint.object_keys(), strict=False)
        return {key for each, keys in pairs if each.variable.trainable for key in keys}
    if "trainable_variables" not in meta_graph.collection_def:
        return set() if "variables" in meta_graph.collection_def else None
    return _collected(meta_graph, "trainable_variables")


def _collected(meta_graph: Message, key: str) -> set[str]:
    """The node names of the variables in a collection."""
    collection = meta_graph.collection_def[key]
    records = [
        SCHEMA.parse_binary("VariableDef", v, "a variable") for v in collection.bytes_list.value
    ]
    names = [*collection.node_list.value, *(record.variable_name for record in records)]
    return {Ref.parse(name).node for name in names}
