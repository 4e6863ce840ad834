"""Operator codes and options to and from op names and attributes.

`FOO_BAR` is `tfl.foo_bar` and an option's field is the attribute of that name. This file lists the exceptions.
"""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from flatbuffers import flexbuffers

from tac.bindings import ir
from tac.ir.attributes import is_annotation
from tac.ir.constants import create_data_attribute, get_attribute_data, get_constant_ints
from tac.ir.ops import OPAQUE_PREFIX, from_attribute, get_op_name, to_attribute
from tac.ir.types import TensorType, type_of
from tac.support.errors import TacError
from tac.support.files import Data
from tac.tflite.decode import MalformedFileError
from tac.tflite.schema import Field, Record, Table, get_enum_names, get_enum_values, get_table, get_union_member
from tac.tflite.tensors import code_to_dtype, dtype_to_code

_UNKNOWN_OP = "builtin_"
_PLACEHOLDER_CODE = 127
_OPTION_UNIONS = {"builtin_options": "BuiltinOptions", "builtin_options2": "BuiltinOptions2"}

_SHARED_TABLES = {
    "Conv3D": ("CONV_3D_TRANSPOSE",),
    "L2Norm": ("L2_NORMALIZATION",),
    "MaximumMinimum": ("MAXIMUM", "MINIMUM"),
    "Pool2D": ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"),
    "Random": ("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"),
    "Reducer": ("MEAN", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"),
    "SequenceRNN": ("UNIDIRECTIONAL_SEQUENCE_RNN",),
}
_STRING_ENUMS = {
    "fused_activation_function": "ActivationFunctionType",
    "padding": "Padding",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
}
_DIALECT_ENUMS = {
    "kernel_type": ("LSTMKernelType", "lstm_kernel_type_attr"),
    "mode": ("MirrorPadMode", "mirror_pad_attr"),
}
_TYPE_FIELDS = ("key_dtype", "quantized_bias_type", "value_dtype")
_UNDECLARED_FIELDS = ("pot_scale_int16", "quant_spec", "quantized_bias_type", "composite_attributes_format")
"""Fields that the dialect does not declare."""

_DERIVED_FIELDS: dict[str, Callable[[ir.Operation], Any]] = {
    "idx_out_type": lambda op: dtype_to_code(type_of(op.results[1]).dtype),
    "in_data_type": lambda op: dtype_to_code(type_of(op.operands[0]).dtype),
    "new_shape": lambda op: tuple(get_constant_ints(op.operands[1]) or ()),
    **dict.fromkeys(
        ("out_data_type", "out_type", "output_type"), lambda op: dtype_to_code(type_of(op.results[0]).dtype)
    ),
}
_SUBGRAPH_ATTRIBUTES = {"decomposition_subgraph_index": "decomposition", "init_subgraph_index": "session_init_function"}


def get_builtin_code(code: Record) -> int:
    return int(max(code["builtin_code"], code["deprecated_builtin_code"]))


@functools.cache
def builtin_to_op_name(builtin: int) -> str:
    name = get_enum_names("BuiltinOperator").get(builtin, "").lower()
    if not name:
        return f"{OPAQUE_PREFIX}{_UNKNOWN_OP}{builtin}"
    return name.replace("stablehlo_", "stablehlo.") if name.startswith("stablehlo_") else f"tfl.{name}"


@functools.cache
def op_name_to_builtin(op_name: str) -> int | None:
    """The operator code of `op_name`, or None if .tflite has no such operator."""
    dialect, _, name = op_name.partition(".")
    if dialect == "tfl" and re.fullmatch(rf"{_UNKNOWN_OP}\d{{1,9}}", name):
        return int(name.removeprefix(_UNKNOWN_OP))
    name = {"tfl": name, "stablehlo": f"stablehlo_{name}"}.get(dialect, "")
    return get_enum_values("BuiltinOperator").get("LSTM" if name == "basic_lstm" else name.upper())


def write_code(builtin: int, custom_code: bytes, version: int) -> Record:
    code = get_table("OperatorCode")(
        deprecated_builtin_code=min(builtin, _PLACEHOLDER_CODE), builtin_code=builtin, version=version
    )
    return code.updated(custom_code=custom_code)


@functools.cache
def _find_options_table(builtin: int) -> tuple[str, int, Table] | None:
    """The operator field that holds an op's options, their code in its union, and their table."""
    name = get_enum_names("BuiltinOperator").get(builtin, "")
    stem = next((stem for stem, names in _SHARED_TABLES.items() if name in names), name.replace("_", ""))
    for field, union in _OPTION_UNIONS.items():
        for member, code in get_enum_values(union).items():
            if member.lower() == f"{stem.lower()}options":
                return field, code, get_union_member(union, code)
    return None


def get_operator_options(operator: Record, builtin: int) -> Record | None:
    """The options that the runtime will use: all defaults, when the operator has none of the right table."""
    expected = _find_options_table(builtin)
    if expected is None:
        return None
    field, _, options_table = expected
    options: Record | None = operator[field]
    return options if options is not None and options.table is options_table else options_table()


def update_option_fields(operator: Record, builtin: int, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The operator fields that hold its options, with some of those changed."""
    expected, stored_options = _find_options_table(builtin), get_operator_options(operator, builtin)
    assert expected is not None and stored_options is not None
    return {f"{expected[0]}_type": expected[1], expected[0]: stored_options.updated(**fields)}


def is_foreign(operator: Record, builtin: int) -> bool:
    """Whether attributes cannot represent all fields of `operator`."""
    stored_options = [operator[field] for field in _OPTION_UNIONS if field in operator]
    return builtin not in get_enum_names("BuiltinOperator") or any(options.is_foreign for options in stored_options)


@functools.cache
def get_table_subgraph_fields(options_table: Table) -> dict[str, str]:
    """The fields that hold subgraph indices, each with the attribute that names the functions instead."""
    return {
        name: _SUBGRAPH_ATTRIBUTES.get(name, name.removesuffix("_index"))
        for name in options_table.fields
        if "subgraph" in name or name == "called_computations"
    }


def get_subgraph_fields(builtin: int) -> dict[str, str]:
    expected = _find_options_table(builtin)
    return get_table_subgraph_fields(expected[2]) if expected else {}


def read_options(options: Record, symbols: Sequence[str], context: ir.Context) -> dict[str, ir.Attribute]:
    attributes = {}
    subgraph_attributes = get_table_subgraph_fields(options.table)
    for name, field in options.table.fields.items():
        value = options[name]
        if name in subgraph_attributes:
            attributes[subgraph_attributes[name]] = _read_subgraphs(name, value, symbols, context)
        elif name not in _DERIVED_FIELDS and (value or name not in _UNDECLARED_FIELDS):
            attributes[name] = _read_field(field, value, context)
    return attributes


def _read_subgraphs(name: str, value: Any, symbols: Sequence[str], context: ir.Context) -> ir.Attribute:
    if isinstance(value, tuple):
        return ir.ArrayAttr.get([_read_subgraphs(name, index, symbols, context) for index in value], context)
    if not 0 <= value < len(symbols):
        raise MalformedFileError(f"an operator refers to subgraph {value}, which does not exist")
    return (ir.StringAttr if name == "init_subgraph_index" else ir.FlatSymbolRefAttr).get(symbols[value], context)


def _read_field(field: Field, value: Any, context: ir.Context) -> ir.Attribute:
    name = field.name
    if field.kind == "scalar":
        if name in _STRING_ENUMS:
            value = get_enum_names(_STRING_ENUMS[name]).get(value, value)
        elif name in _DIALECT_ENUMS and value in get_enum_names(_DIALECT_ENUMS[name][0]):
            enum, mnemonic = _DIALECT_ENUMS[name]
            return ir.Attribute.parse(f"#tfl<{mnemonic} {get_enum_names(enum)[value]}>", context)
        elif name in _TYPE_FIELDS:
            return ir.TypeAttr.get(ir.Type.parse(code_to_dtype(value), context), context)
        elif field.code in "qQI":
            return _create_i64_attribute(value, context)
        return to_attribute({"?": bool, "f": float}.get(field.code, lambda same: same)(value), context)
    if name == "composite_attributes":
        return _read_flexbuffer(value, context)
    if field.kind == "bytes":
        return create_bytes_attribute(value, context)
    if field.kind == "scalars" and field.code == "q":
        return ir.DenseI64ArrayAttr.get(list(value), context)
    return _to_wide_attribute(value, context)


def create_bytes_attribute(data: Data, context: ir.Context) -> ir.Attribute:
    return create_data_attribute(data, TensorType((len(data),), "ui8"), context)


def _create_i64_attribute(value: int, context: ir.Context) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64, context), value)


def _to_wide_attribute(value: Any, context: ir.Context) -> ir.Attribute:
    """As `to_attribute`, with 64-bit integers."""
    if isinstance(value, dict):
        return ir.DictAttr.get({name: _to_wide_attribute(item, context) for name, item in value.items()}, context)
    if isinstance(value, list | tuple):
        return ir.ArrayAttr.get([_to_wide_attribute(item, context) for item in value], context)
    return _create_i64_attribute(value, context) if type(value) is int else to_attribute(value, context)


def _read_flexbuffer(data: Data, context: ir.Context) -> ir.Attribute:
    try:
        return _to_wide_attribute(dict(flexbuffers.Loads(bytes(data))) if data else {}, context)
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError, struct.error):
        return create_bytes_attribute(data, context)  # Data with no attribute form is kept as bytes.


def write_options(op: ir.Operation, builtin: int, subgraphs: Mapping[str, Any]) -> dict[str, Any]:
    """The operator fields that hold the op's options. `subgraphs` gives the values of its subgraph fields."""
    expected = _find_options_table(builtin)
    # What the `tfl` dialect has beyond the options are hints to its converter. Other dialects' attributes have meaning.
    if not get_op_name(op).startswith("tfl."):
        written = {*(expected[2].fields if expected else ()), *get_subgraph_fields(builtin).values()}
        if unwritable := [
            name for name in op.attributes if "." not in name and name not in written and not is_annotation(name)
        ]:
            raise TacError(f"cannot write the attribute '{unwritable[0]}' of {op.name} to a .tflite file", op.location)
    if expected is None:
        return {}
    field_name, code, options_table = expected
    return {f"{field_name}_type": code, field_name: write_fields(options_table, op).updated(**subgraphs)}


def write_fields(options_table: Table, op: ir.Operation) -> Record:
    options = options_table()
    for name, field in options_table.fields.items():
        attribute = op.attributes.get(name)
        if name in _DERIVED_FIELDS:
            options[name] = _DERIVED_FIELDS[name](op)
        elif attribute is not None and name not in get_table_subgraph_fields(options_table):
            options[name] = _write_field(field, attribute)
        elif name == "pot_scale_int16":
            options[name] = False
        elif name == "composite_attributes":  # The runtime reads them without checking that they are there.
            options[name] = bytes(flexbuffers.Dumps({}))
    return options


def _write_field(field: Field, attribute: ir.Attribute) -> Any:
    name, value = field.name, from_attribute(attribute)
    if name == "composite_attributes" and isinstance(value, dict):
        return bytes(flexbuffers.Dumps(_to_flexbuffer_value(value)))
    if field.kind == "bytes":
        return get_attribute_data(attribute)
    if field.kind == "string":
        return attribute.value_bytes
    if field.kind != "scalar" or isinstance(value, int | float):
        return value
    if name in _TYPE_FIELDS:
        return dtype_to_code(value.dtype)
    enum = _STRING_ENUMS.get(name) or _DIALECT_ENUMS.get(name, ("",))[0]
    member = value if isinstance(value, str) else get_enum_member(attribute)
    if not enum or member not in get_enum_values(enum):
        raise TacError(f"a .tflite file cannot hold {name} = {attribute}")
    return get_enum_values(enum)[member]


def get_enum_member(attribute: ir.Attribute) -> str:
    """REFLECT, for `#tfl<mirror_pad_attr REFLECT>`."""
    return str(re.findall(r"\w+", str(attribute))[-1])


def _to_flexbuffer_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _to_flexbuffer_value(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [_to_flexbuffer_value(item) for item in value]
    if not isinstance(value, int | float | str):
        raise TacError(f"cannot write the composite attribute {value} to a .tflite file")
    return value


def read_custom_options(data: Data, context: ir.Context) -> ir.Attribute:
    return ir.Attribute.parse(f'#tfl<const_bytes : "0x{bytes(data).hex().upper()}">', context)


def write_custom_options(attribute: ir.Attribute) -> Data:
    literal = re.fullmatch(r'#tfl<const_bytes : "0x(\w*)">', str(attribute))
    return bytes.fromhex(literal[1]) if literal else get_attribute_data(attribute)
