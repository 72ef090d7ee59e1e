"""Caffe2's messages and tensor types."""

from __future__ import annotations

import numpy as np

from ngraph_ir.importers.protos import Schema

DATA_TYPES = {
    "UNDEFINED": 0,
    "FLOAT": 1,
    "INT32": 2,
    "BYTE": 3,
    "STRING": 4,
    "BOOL": 5,
    "UINT8": 6,
    "INT8": 7,
    "UINT16": 8,
    "INT16": 9,
    "INT64": 10,
    "FLOAT16": 12,
    "DOUBLE": 13,
}

SCHEMA = Schema(
    "caffe2",
    {
        "NetDef": """1 name: string, 2 op: OperatorDef[], 3 type: string, 4 num_workers: int32,
            5 device_option: DeviceOption, 6 arg: Argument[], 7 external_input: string[],
            8 external_output: string[], 9 partition_info: PartitionInfo[]""",
        "OperatorDef": """1 input: string[], 2 output: string[], 3 name: string, 4 type: string,
            5 arg: Argument[], 6 device_option: DeviceOption, 7 engine: string,
            8 control_input: string[], 9 is_gradient_op: bool, 10 debug_info: string,
            11 domain: string, 12 op_version: int64""",
        # `lifted` is our own: see `nets._without_long_floats`.
        "Argument": """1 name: string, 2 f: float, 3 i: int64, 4 s: bytes, 5 floats: float[],
            6 ints: int64[], 7 strings: bytes[], 8 n: NetDef, 9 nets: NetDef[], 10 t: TensorProto,
            11 tensors: TensorProto[], 100 lifted: uint32""",
        # Older text files have other names for device_id, which need numbers of their own.
        "DeviceOption": """1 device_type: int32, 2 device_id: int32, 3 random_seed: uint32,
            4 node_name: string, 5 numa_node_id: int32, 6 extra_info: string[],
            101 cuda_gpu_id: int32, 102 hip_gpu_id: int32""",
        "TensorProto": """1 dims: int64[], 2 data_type: DataType = FLOAT, 3 float_data: float[],
            4 int32_data: int32[], 5 byte_data: bytes, 6 string_data: bytes[], 7 name: string,
            9 double_data: double[], 10 int64_data: int64[], 13 raw_data: bytes""",
        "PartitionInfo": "1 name: string, 2 device_id: int32[], 3 extra_info: string",
    },
    {"DataType": DATA_TYPES},
    syntax="proto2",
)

_NUMPY_NAMES = {"FLOAT": "float32", "BYTE": "uint8"}


def dtype_of(data_type: int | str) -> np.dtype[np.generic]:
    """The dtype for a member of `TensorProto.DataType`, given by number or by name."""
    names = {number: name for name, number in DATA_TYPES.items()}
    name = data_type.upper() if isinstance(data_type, str) else names.get(data_type)
    if name is None or name not in DATA_TYPES or name in ("UNDEFINED", "STRING"):
        raise ValueError(f"the data type {name or data_type} is not supported")
    return np.dtype(_NUMPY_NAMES.get(name, name.lower()))
