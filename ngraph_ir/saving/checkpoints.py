"""The weights of other programs: one safetensors file, or shards and their index."""

from __future__ import annotations

import errno
import json
from pathlib import Path

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.saving.errors import SavedFileError, decoding, foreign
from ngraph_ir.saving.paths import FileName, expanded, suffix
from ngraph_ir.saving.tensor_files import MAX_HEADER_BYTES, TensorFile

# What stands for a folder, the first choice first.
_PATTERNS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "*.safetensors.index.json",
    "*.safetensors",
)


def load_tensors(path: FileName) -> dict[str, Array]:
    """The arrays of a safetensors file, of the shards that an index names, or of a folder of those.

    They are read-only views of the files, which are mapped into memory and must not be
    overwritten while the arrays are in use. `ng.constant` does not copy them.
    """
    name = expanded(path)
    if Path(name).is_dir():
        name = str(_checkpoint_in(Path(name)))
    return _of_shards(name) if suffix(name) == ".json" else _of_file(name)


def _of_file(path: str) -> dict[str, Array]:
    file = TensorFile(path, "a safetensors file")
    return {key: file.tensor(key) for key in file.entries}


def _checkpoint_in(folder: Path) -> Path:
    visible = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
    for pattern in _PATTERNS:
        found = [each for each in visible if each.match(pattern)]
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(
                f"{str(folder)!r} has both {found[0].name} and {found[1].name}\n"
                "  hint: name one file, or add the index that joins the shards"
            )
    raise FileNotFoundError(errno.ENOENT, "No safetensors file in the folder", str(folder))


def _of_shards(index: str) -> dict[str, Array]:
    homes = _weight_map(index)
    shards = {name: _of_file(str(Path(index).parent / name)) for name in sorted({*homes.values()})}
    tensors = {key: array for shard in shards.values() for key, array in shard.items()}
    for key, name in homes.items():
        if key not in shards[name]:
            raise SavedFileError(index, "damaged", f"it lists {key!r} in {name}, which lacks it")
        tensors[key] = shards[name][key]
    return tensors


def _weight_map(index: str) -> dict[str, str]:
    """The name of each tensor's shard."""
    with open(index, "rb") as file:
        text = file.read(MAX_HEADER_BYTES)
    if b'"weight_map"' not in text:
        raise foreign(index, text[:64], "an index of shards, which has a weight_map")
    with decoding(index, "the index"):
        homes = json.loads(text)["weight_map"]
        for name in set(homes.values()):
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ValueError(f"the shard {name!r} lies outside its folder")
        return homes
