"""The part of TensorFlow's protobuf schema that rewriting reads. Other fields pass through."""

from __future__ import annotations

from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Proto: TypeAlias = Any  # the classes exist only at run time

# In the order of their numbers. A reference to a type is its number plus REFERENCE.
_DATA_TYPES = """INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8
QUINT8 QINT32 BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64"""
REFERENCE = 100
INT32, BOOL, RESOURCE, VARIANT = 3, 10, 20, 21

# 'name:number:type'. After the type, * repeats it, = maps strings to it, and ? marks alternatives.
_MESSAGES = {
    "Dim": "size:1:int64 name:2:string",
    "TensorShapeProto": "dim:2:Dim* unknown_rank:3:bool",
    "TensorProto": """dtype:1:DataType tensor_shape:2:TensorShapeProto version_number:3:int32
        tensor_content:4:bytes float_val:5:float* double_val:6:double* int_val:7:int32*
        string_val:8:bytes* scomplex_val:9:float* int64_val:10:int64* bool_val:11:bool*
        dcomplex_val:12:double* half_val:13:int32* uint32_val:16:uint32* uint64_val:17:uint64*""",
    "ListValue": """s:2:bytes* i:3:int64* f:4:float* b:5:bool* type:6:DataType*
        shape:7:TensorShapeProto* tensor:8:TensorProto* func:9:NameAttrList*""",
    "AttrValue": """list:1:ListValue? s:2:bytes? i:3:int64? f:4:float? b:5:bool? type:6:DataType?
        shape:7:TensorShapeProto? tensor:8:TensorProto? placeholder:9:string?
        func:10:NameAttrList?""",
    "NameAttrList": "name:1:string attr:2:AttrValue=",
    "NodeDef": "name:1:string op:2:string input:3:string* device:4:string attr:5:AttrValue=",
    "ArgDef": "name:1:string type:3:DataType type_attr:4:string number_attr:5:string",
    "OpDef": "name:1:string input_arg:2:ArgDef* output_arg:3:ArgDef*",
    "FunctionDef": """signature:1:OpDef node_def:3:NodeDef* ret:4:string= attr:5:AttrValue=
        control_ret:6:string=""",
    "FunctionDefLibrary": "function:1:FunctionDef*",
    "VersionDef": "producer:1:int32 min_consumer:2:int32 bad_consumers:3:int32*",
    "GraphDef": """node:1:NodeDef* library:2:FunctionDefLibrary version:3:int32
        versions:4:VersionDef""",
}
_Field = descriptor_pb2.FieldDescriptorProto


def _describe(message: Proto, fields: str) -> None:
    for entry in fields.split():
        name, number, kind = entry.split(":")
        if kind.endswith("="):
            pair = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
            pair.options.map_entry = True
            _describe(pair, f"key:1:string value:2:{kind[:-1]}")
            kind = f"{message.name}.{pair.name}*"
        label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
        field = message.field.add(name=name, number=int(number), label=label)
        if kind.endswith("?"):
            if not message.oneof_decl:
                message.oneof_decl.add(name="value")
            field.oneof_index = 0
        if (kind := kind.rstrip("*?")).islower():
            field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
        else:
            field.type = _Field.TYPE_ENUM if kind == "DataType" else _Field.TYPE_MESSAGE
            field.type_name = f".tensorflow.{kind}"


def _private_pool() -> descriptor_pool.DescriptorPool:
    """TensorFlow registers the same names in the default pool."""
    file = descriptor_pb2.FileDescriptorProto(name="graph", package="tensorflow", syntax="proto3")
    types = file.enum_type.add(name="DataType")
    for number, name in enumerate(_DATA_TYPES.split()):
        types.value.add(name=f"DT_{name}", number=number)
        types.value.add(name=f"DT_{name}_REF", number=number + REFERENCE)
    for name, fields in _MESSAGES.items():
        _describe(file.message_type.add(name=name), fields)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _private_pool()
GraphDef: Proto = message_factory.GetMessageClass(
    _POOL.FindMessageTypeByName("tensorflow.GraphDef")
)
NodeDef: Proto = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("tensorflow.NodeDef"))


def copy_of(node: Proto) -> Proto:
    copy = NodeDef()
    copy.CopyFrom(node)
    return copy
