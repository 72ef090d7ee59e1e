"""The parts of TensorFlow's protocol buffers that the importer reads."""

from __future__ import annotations

from ngraph_ir.importers.protos import Schema

_TYPE_NAMES = """INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8
QUINT8 QINT32 BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64
FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2
FLOAT4_E2M1FN"""
TYPE_NAMES = dict(enumerate(_TYPE_NAMES.split()))
# What a type's number grows by when it is that of a reference to a variable.
REFERENCE = 100

_DATA_TYPES = {f"DT_{name}": number for number, name in TYPE_NAMES.items()}
_DATA_TYPES |= {f"{name}_REF": n + REFERENCE for name, n in _DATA_TYPES.items() if n}

_GRAPHS = {
    "GraphDef": """1 node: NodeDef[], 2 library: FunctionDefLibrary, 3 version: int32,
        4 versions: VersionDef, 5 debug_info: Skipped""",
    "VersionDef": "1 producer: int32, 2 min_consumer: int32, 3 bad_consumers: int32[]",
    "NodeDef": """1 name: string, 2 op: string, 3 input: string[], 4 device: string,
        5 attr: {string: AttrValue}, 6 experimental_debug_info: Skipped,
        7 experimental_type: Skipped""",
    "AttrValue": """1 list: ListValue @value, 2 s: bytes @value, 3 i: int64 @value,
        4 f: float @value, 5 b: bool @value, 6 type: DataType @value,
        7 shape: TensorShapeProto @value, 8 tensor: TensorProto @value,
        9 placeholder: string @value, 10 func: NameAttrList @value""",
    "ListValue": """2 s: bytes[], 3 i: int64[], 4 f: float[], 5 b: bool[], 6 type: DataType[],
        7 shape: TensorShapeProto[], 8 tensor: TensorProto[], 9 func: NameAttrList[]""",
    "NameAttrList": "1 name: string, 2 attr: {string: AttrValue}",
    "TensorShapeProto": "2 dim: Dim[], 3 unknown_rank: bool",
    "Dim": "1 size: int64, 2 name: string",
    "TensorProto": """1 dtype: DataType, 2 tensor_shape: TensorShapeProto, 3 version_number: int32,
        4 tensor_content: bytes, 5 float_val: float[], 6 double_val: double[], 7 int_val: int32[],
        8 string_val: bytes[], 9 scomplex_val: float[], 10 int64_val: int64[], 11 bool_val: bool[],
        12 dcomplex_val: double[], 13 half_val: int32[], 14 resource_handle_val: Skipped[],
        15 variant_val: Skipped[], 16 uint32_val: uint32[], 17 uint64_val: uint64[],
        18 float8_val: bytes""",
    "FunctionDefLibrary": """1 function: FunctionDef[], 2 gradient: GradientDef[],
        3 registered_gradients: Skipped[]""",
    "GradientDef": "1 function_name: string, 2 gradient_func: string",
    "FunctionDef": """1 signature: OpDef, 3 node_def: NodeDef[], 4 ret: {string: string},
        5 attr: {string: AttrValue}, 6 control_ret: {string: string}, 7 arg_attr: Skipped[],
        8 resource_arg_unique_id: Skipped[]""",
    "OpDef": """1 name: string, 2 input_arg: ArgDef[], 3 output_arg: ArgDef[], 4 attr: AttrDef[],
        5 summary: string, 6 description: string, 17 is_stateful: bool,
        20 control_output: string[], 21 is_distributed_communication: bool""",
    "AttrDef": """1 name: string, 2 type: string, 3 default_value: AttrValue, 4 description: string,
        5 has_minimum: bool, 6 minimum: int64, 7 allowed_values: AttrValue""",
    "ArgDef": """1 name: string, 2 description: string, 3 type: DataType, 4 type_attr: string,
        5 number_attr: string, 6 type_list_attr: string, 7 handle_data: Skipped[], 16 is_ref: bool,
        17 experimental_full_type: Skipped""",
}

_SAVED_MODELS = {
    "SavedModel": "1 saved_model_schema_version: int64, 2 meta_graphs: MetaGraphDef[]",
    "MetaGraphDef": """1 meta_info_def: MetaInfoDef, 2 graph_def: GraphDef, 3 saver_def: SaverDef,
        4 collection_def: {string: CollectionDef}, 5 signature_def: {string: SignatureDef},
        7 object_graph_def: SavedObjectGraph""",
    "MetaInfoDef": "4 tags: string[]",
    "SaverDef": "3 restore_op_name: string",
    "CollectionDef": "1 node_list: NodeList, 2 bytes_list: BytesList",
    "NodeList": "1 value: string[]",
    "BytesList": "1 value: bytes[]",
    "VariableDef": "1 variable_name: string",
    "SignatureDef": "1 inputs: {string: TensorInfo}, 2 outputs: {string: TensorInfo}",
    "TensorInfo": "1 name: string",
    "SavedObjectGraph": "1 nodes: SavedObject[]",
    "SavedObject": "7 variable: SavedVariable",
    "SavedVariable": "3 trainable: bool, 6 name: string",
}

_CHECKPOINTS = {
    "BundleHeaderProto": "1 num_shards: int32, 2 endianness: int32",
    "BundleEntryProto": """1 dtype: DataType, 2 shape: TensorShapeProto, 3 shard_id: int32,
        4 offset: int64, 5 size: int64, 6 crc32c: fixed32, 7 slices: TensorSliceProto[]""",
    "TensorSliceProto": "1 extent: Extent[]",
    "Extent": "1 start: int64, 2 length: int64 @has_length",
    "TrackableObjectGraph": "1 nodes: TrackableObject[]",
    "TrackableObject": "2 attributes: SerializedTensor[]",
    "SerializedTensor": "3 checkpoint_key: string",
    "CheckpointState": "1 model_checkpoint_path: string",
}

SCHEMA = Schema(
    "tensorflow",
    {"Skipped": "", **_GRAPHS, **_SAVED_MODELS, **_CHECKPOINTS},
    {"DataType": _DATA_TYPES},
    partial=("SavedModel", "MetaGraphDef", "CheckpointState"),
)
