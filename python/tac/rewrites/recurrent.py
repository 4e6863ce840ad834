"""Decompositions of the fused recurrent ops. Each has one input projection for all steps, and one product a step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tac.bindings import ir
from tac.ir.ops import get_attribute, get_op_name, is_compute_op
from tac.ir.types import DYNAMIC, TensorType, format_shape, shape_of, type_of
from tac.rewriter.budget import BYTES_PER_OP
from tac.rewriter.rule import Replacement, ReportedMatchFailure, Rewriter, require, require_static_shape, rule
from tac.rewrites.arithmetic import apply_activation
from tac.rewrites.recurrent_weights import Projection, stack_as_float
from tac.rewrites.variable_tensors import State

_LAYER_NORM_EPSILON = 1e-8
_MAX_STEP_COUNT = 1 << 16
_INPUT_GATE, _FORGET_GATE, _CELL_GATE, _OUTPUT_GATE = range(4)


class _Sequence(NamedTuple):
    """f32 rows in time-major order: `batch_size` rows for each step."""

    rows: ir.Value
    batch_size: int


def _get_operand(op: ir.Operation, index: int | None) -> ir.Value | None:
    is_present = index is not None and index < len(op.operands) and type_of(op.operands[index]).dtype != "none"
    return op.operands[index] if is_present else None


def _require_operands(op: ir.Operation, indices: Sequence[int]) -> list[ir.Value]:
    for index in indices:
        require(_get_operand(op, index) is not None, f"operand {index} is absent")
    return [op.operands[index] for index in indices]


def _build_vector(op: ir.Operation, build: Rewriter, index: int | None) -> ir.Value | None:
    operand = _get_operand(op, index)
    return None if operand is None else stack_as_float(build, [operand])


def _activate(op: ir.Operation, build: Rewriter, value: ir.Value) -> ir.Value:
    activation = get_attribute(op, "fused_activation_function")
    return build.unary("tanh", value) if activation == "TANH" else apply_activation(build, value, activation)


def _dequantize(build: Rewriter, value: ir.Value) -> ir.Value:
    return build.dequantize(value) if type_of(value).quantization else value


def _round_to(build: Rewriter, value: ir.Value, like: TensorType) -> ir.Value:
    return _dequantize(build, build.quantize(value, like))


def _create_clip(build: Rewriter, low: float, high: float) -> Callable[[ir.Value], ir.Value]:
    """An empty interval stands for no clipping."""
    if low >= high:
        return lambda value: value
    lower, upper = (build.full((), bound, TensorType((), "f32")) for bound in (low, high))
    return lambda value: build.binary("maximum", build.binary("minimum", value, upper), lower)


def _get_representable_range(tensor: TensorType) -> tuple[float, float]:
    """Of a signed quantized type; empty for f32."""
    if not tensor.quantization:
        return 0, 0
    limit = 2 ** (tensor.element_bits - 1)
    require(tensor.quantization.is_per_tensor, f"the {tensor.element} state is not quantized per tensor")
    scale, zero_point = tensor.quantization.scales[0], tensor.quantization.zero_points[0]
    return (-limit - zero_point) * scale, (limit - 1 - zero_point) * scale


def _read_sequence(op: ir.Operation, build: Rewriter, value: ir.Value, state: State, width: int) -> _Sequence:
    """The batch size is that of `state`, which has `width` elements a row. So the input's may be dynamic."""
    tensor, batch_size = type_of(value), (state.tensor.elements or 0) // width
    rank = 3 if "sequence" in get_op_name(op) else 2
    batch_axis = int(rank == 3 and bool(get_attribute(op, "time_major")))
    shape = list(shape_of(value))
    require(len(shape) == rank, f"the input has rank {len(shape)}; expected {rank}")
    require(tensor.element in ("f32", "qi8", "qi16"), f"the input has type {tensor.element}")
    require(
        batch_size * width == state.tensor.elements and shape[batch_axis] in (batch_size, DYNAMIC),
        f"the input of shape {format_shape(shape)} does not match a state of {state.tensor.elements} elements",
    )
    shape[batch_axis] = batch_size
    if min(shape) < 1:
        raise ReportedMatchFailure(f"a shape is dynamic or empty: {format_shape(shape)}")
    value = build.reshape(_dequantize(build, value), shape)
    if rank == 3 and not batch_axis and batch_size > 1:
        value = build.transpose(value, (1, 0, 2))
    return _Sequence(build.reshape(value, (DYNAMIC, shape[-1])), batch_size)


def _write_sequence(op: ir.Operation, build: Rewriter, sequence: _Sequence, result: ir.Value) -> ir.Value:
    (value, batch_size), width = sequence, shape_of(sequence.rows)[1]
    if "sequence" in get_op_name(op):
        if get_attribute(op, "time_major"):
            value = build.reshape(value, (DYNAMIC, batch_size, width))
        elif batch_size == 1:
            value = build.reshape(value, (1, DYNAMIC, width))
        else:
            value = build.transpose(build.reshape(value, (DYNAMIC, batch_size, width)), (1, 0, 2))
    return build.quantize(value, type_of(result))


def _unroll(
    build: Rewriter, projected: _Sequence, is_backward: bool, build_step: Callable[[ir.Value], ir.Value]
) -> _Sequence:
    """Call `build_step` with the rows of each step, and concatenate its results in time order."""
    rows, batch_size = projected
    step_count, outputs = shape_of(rows)[0] // batch_size, []
    require(step_count <= _MAX_STEP_COUNT, f"the sequence has {step_count} steps; the limit is {_MAX_STEP_COUNT}")
    for step in range(step_count)[:: -1 if is_backward else 1]:
        first_index = len(build.created)
        outputs.append(build_step(build.slice_axis(rows, 0, step * batch_size, batch_size)))
        if len(outputs) == 1:
            build.spend((step_count - 1) * sum(map(is_compute_op, build.created[first_index:])) * BYTES_PER_OP)
    return _Sequence(build.concat(outputs[:: -1 if is_backward else 1], 0), batch_size)


class _Direction(NamedTuple):
    """The indices of the operands of one direction."""

    input: int
    first_weights: int
    first_state: int
    auxiliary_input: int | None = None
    first_auxiliary_weights: int | None = None
    is_backward: bool = False


def _get_directions(op: ir.Operation, forward: _Direction, backward: _Direction, probe_offset: int) -> list[_Direction]:
    """Without auxiliary weights (at `probe_offset` from the first), an auxiliary input is the backward input."""
    if _get_operand(op, forward.auxiliary_input) is None:
        return [forward._replace(auxiliary_input=None), backward._replace(auxiliary_input=None)]
    if _get_operand(op, (forward.first_auxiliary_weights or 0) + probe_offset) is not None:
        return [forward, backward]
    return [
        forward._replace(auxiliary_input=None),
        backward._replace(input=backward.auxiliary_input or 0, auxiliary_input=None),
    ]


def _project_inputs(
    op: ir.Operation,
    build: Rewriter,
    direction: _Direction,
    offsets: Sequence[int],
    bias: ir.Value | None,
    state: State,
    width: int,
) -> _Sequence:
    """All steps' inputs times the weights at `offsets` from the direction's first, plus the auxiliary term."""

    def project(input_index: int, first_weights: int, bias: ir.Value | None) -> _Sequence:
        rows, batch_size = _read_sequence(op, build, op.operands[input_index], state, width)
        matrices = _require_operands(op, [first_weights + offset for offset in offsets])
        return _Sequence(Projection(op, build, matrices, shape_of(rows)[1]).apply(rows, bias), batch_size)

    projected = project(direction.input, direction.first_weights, bias)
    if direction.auxiliary_input is None or direction.first_auxiliary_weights is None:
        return projected
    auxiliary = project(direction.auxiliary_input, direction.first_auxiliary_weights, None)
    require(shape_of(auxiliary.rows) == shape_of(projected.rows), "the auxiliary input has another step count")
    return projected._replace(rows=build.binary("add", projected.rows, auxiliary.rows))


def _write_results(op: ir.Operation, build: Rewriter, sequences: Sequence[_Sequence]) -> list[ir.Value]:
    if get_attribute(op, "merge_outputs"):
        sequences = [sequences[0]._replace(rows=build.concat([sequence.rows for sequence in sequences], 1))]
    require(len(sequences) == len(op.results), f"the op has {len(op.results)} results; expected {len(sequences)}")
    return [_write_sequence(op, build, *pair) for pair in zip(sequences, op.results, strict=True)]


class _LstmCell:
    """One direction of an LSTM. Its weights are 4 input and 4 recurrent matrices, 3 peepholes, 4 biases, a projection
    and its bias. With CIFG, the input gate has none of them and is 1 minus the forget gate.
    """

    def __init__(self, op: ir.Operation, build: Rewriter, direction: _Direction, first_norm: int | None) -> None:
        self._op, self._build, self._direction = op, build, direction
        first = direction.first_weights
        self._gates = range(_FORGET_GATE if _get_operand(op, first) is None else _INPUT_GATE, _OUTPUT_GATE + 1)
        self._cell_count = require_static_shape(*_require_operands(op, [first + _OUTPUT_GATE]))[0]
        _require_operands(op, [direction.first_state, direction.first_state + 1])
        self._hidden_state = State(op, direction.first_state, "lstm_hidden")
        self._cell_state = State(op, direction.first_state + 1, "lstm_cell")
        self._biases = _require_operands(op, [first + 11 + gate for gate in self._gates])

        def build_rows(indices: dict[int, int]) -> dict[int, ir.Value]:
            vectors = {gate: _build_vector(op, build, index) for gate, index in indices.items() if gate in self._gates}
            return {gate: build.with_rank(vector, 2) for gate, vector in vectors.items() if vector is not None}

        self._peepholes = build_rows({_INPUT_GATE: first + 8, _FORGET_GATE: first + 9, _OUTPUT_GATE: first + 10})
        self._norm_scales = build_rows({gate: first_norm + gate for gate in self._gates} if first_norm else {})
        self._norm_biases = build_rows({gate: first + 11 + gate for gate in self._norm_scales})
        require(len(self._norm_scales) in (0, len(self._gates)), "only some gates have layer normalization")
        matrix = _get_operand(op, first + 15)
        self._projection = None if matrix is None else Projection(op, build, [matrix], self._cell_count)
        self._projection_bias = _build_vector(op, build, first + 16)
        self._width = self._cell_count if matrix is None else require_static_shape(matrix)[0]
        self._multiply_recurrent = self._create_recurrent_product()
        cell_limit, projection_limit = (get_attribute(op, name, 0) for name in ("cell_clip", "proj_clip"))
        low, high = _get_representable_range(self._cell_state.tensor)
        if cell_limit > 0:
            low, high = (max(low, -cell_limit), min(high, cell_limit)) if low < high else (-cell_limit, cell_limit)
        self._clip_cell = _create_clip(build, low, high)
        self._clip_projection = _create_clip(build, -projection_limit, projection_limit)
        self._split_axis = build.ints(1)

    def build_sequence(self) -> _Sequence:
        op, build, states = self._op, self._build, (self._hidden_state, self._cell_state)
        bias = None if self._norm_scales else stack_as_float(build, self._biases)
        projected = _project_inputs(op, build, self._direction, self._gates, bias, self._cell_state, self._cell_count)
        require(
            self._hidden_state.tensor.elements == projected.batch_size * self._width,
            f"the hidden state does not have {projected.batch_size} rows of {self._width} elements",
        )
        self._hidden, self._cell = (
            build.reshape(state.build_read(build), (projected.batch_size, DYNAMIC)) for state in states
        )
        outputs = _unroll(build, projected, self._direction.is_backward, self._build_step)
        self._hidden_state.build_write(build, self._hidden)
        self._cell_state.build_write(build, self._cell)
        return outputs

    def _create_recurrent_product(self) -> Callable[[ir.Value], ir.Value]:
        op, build = self._op, self._build
        weights = _require_operands(op, [self._direction.first_weights + 4 + gate for gate in self._gates])
        if any(shape_of(item) != (self._width,) for item in weights):
            return Projection(op, build, weights, self._width).apply
        diagonals = build.with_rank(stack_as_float(build, weights), 2)
        return lambda hidden: build.binary("mul", build.tile(hidden, (1, len(weights))), diagonals)

    def _build_step(self, projected: ir.Value) -> ir.Value:
        op, build, gate_count = self._op, self._build, len(self._gates)
        sums = build.binary("add", self._multiply_recurrent(self._hidden), projected)
        require(shape_of(sums)[1] == gate_count * self._cell_count, "the gates' weights differ in row count")
        parts = build.ops("split", [self._split_axis, sums], [type_of(self._cell)] * gate_count, num_splits=gate_count)
        sum_by_gate = dict(zip(self._gates, parts, strict=True))

        def build_gate(gate: int) -> ir.Value:
            value = sum_by_gate[gate]
            if gate in self._peepholes:
                value = build.binary("add", value, build.binary("mul", self._cell, self._peepholes[gate]))
            if gate in self._norm_scales:
                value = build.binary("mul", _normalize_rows(build, value), self._norm_scales[gate])
                value = build.binary("add", value, self._norm_biases[gate])
            return _activate(op, build, value) if gate == _CELL_GATE else build.unary("logistic", value)

        forget_gate = build_gate(_FORGET_GATE)
        if _INPUT_GATE in self._gates:
            input_gate = build_gate(_INPUT_GATE)
        else:
            input_gate = build.binary("add", build.unary("neg", forget_gate), 1)
        update = build.binary("mul", input_gate, build_gate(_CELL_GATE))
        self._cell = self._clip_cell(build.binary("add", build.binary("mul", forget_gate, self._cell), update))
        hidden = build.binary("mul", build_gate(_OUTPUT_GATE), _activate(op, build, self._cell))
        if self._projection:
            hidden = self._clip_projection(self._projection.apply(hidden, self._projection_bias))
        self._hidden = _round_to(build, hidden, self._hidden_state.tensor)
        return self._hidden


def _normalize_rows(build: Rewriter, rows: ir.Value) -> ir.Value:
    centered = build.binary("sub", rows, build.reduce("mean", rows, [1]))
    variance = build.reduce("mean", build.binary("mul", centered, centered), [1])
    return build.binary("mul", centered, build.unary("rsqrt", build.binary("add", variance, _LAYER_NORM_EPSILON)))


@rule("lstm", "unidirectional_sequence_lstm", "bidirectional_sequence_lstm")
def decompose_lstm(op: ir.Operation, build: Rewriter) -> Replacement:
    """A fused LSTM becomes its unrolled steps, with its state in resource variables. Approximate for an integer one."""
    if type_of(op.operands[0]).quantization:
        build.approximate("an integer LSTM rounds differently in float")
        cell = type_of(*_require_operands(op, [19]))
        if cell.element != "qi16" or not 1 <= -_get_representable_range(cell)[0] <= 64:
            raise ReportedMatchFailure("operand 19 (the cell state) is not int16 with a scale from 2^-15 to 2^-9")
    if get_op_name(op) != "tfl.bidirectional_sequence_lstm":
        return _write_results(op, build, [_LstmCell(op, build, _Direction(0, 1, 18), 20).build_sequence()])
    directions = _get_directions(op, _Direction(0, 1, 35, 39, 40), _Direction(0, 18, 37, 39, 44, True), _FORGET_GATE)
    if directions[0].auxiliary_input and shape_of(op.operands[39])[-1:] != shape_of(op.operands[0])[-1:]:
        raise ReportedMatchFailure("operands 0 and 39 differ in depth, and LiteRT's kernel strides both by the first")
    if get_attribute(op, "merge_outputs") and not get_attribute(op, "time_major") and shape_of(op.operands[0])[0] != 1:
        raise ReportedMatchFailure("LiteRT's kernel misindexes the state of a batch-major batch with merged outputs")
    return _write_results(op, build, [_LstmCell(op, build, item, None).build_sequence() for item in directions])


def _build_rnn(op: ir.Operation, build: Rewriter, direction: _Direction) -> _Sequence:
    """The weights are the input matrix, the recurrent matrix and the bias."""
    _, matrix, bias, _ = _require_operands(op, range(direction.first_weights, direction.first_state + 1))
    state, width = State(op, direction.first_state, "rnn_hidden"), require_static_shape(matrix)[0]
    projected = _project_inputs(op, build, direction, [0], stack_as_float(build, [bias]), state, width)
    recurrent = Projection(op, build, [matrix], width)
    hidden = build.reshape(state.build_read(build), (projected.batch_size, width))

    def build_step(rows: ir.Value) -> ir.Value:
        nonlocal hidden
        hidden = _activate(op, build, build.binary("add", recurrent.apply(hidden), rows))
        return hidden

    outputs = _unroll(build, projected, direction.is_backward, build_step)
    state.build_write(build, hidden)
    return outputs


@rule("rnn", "unidirectional_sequence_rnn", "bidirectional_sequence_rnn")
def decompose_rnn(op: ir.Operation, build: Rewriter) -> Replacement:
    """A fused RNN becomes its unrolled steps, with its state in resource variables."""
    value, weights = _require_operands(op, [0, 1])
    require(type_of(value).element == "f32", f"operand 0 has type {type_of(value).element}; expected f32")
    directions = [_Direction(0, 1, 4)]
    if get_op_name(op) == "tfl.bidirectional_sequence_rnn":
        if get_attribute(op, "time_major") and type_of(weights).quantization:
            raise ReportedMatchFailure("LiteRT's hybrid time-major kernel repeats the sequence once for each step")
        directions = _get_directions(op, _Direction(0, 1, 4, 9, 10), _Direction(0, 5, 8, 9, 11, True), 0)
        if directions[1].input and not get_attribute(op, "time_major"):
            raise ReportedMatchFailure("LiteRT's batch-major kernel ignores operand 9, the backward input")
    return _write_results(op, build, [_build_rnn(op, build, direction) for direction in directions])


@rule("svdf")
def decompose_svdf(op: ir.Operation, build: Rewriter) -> Replacement:
    """`svdf` becomes a product, a shift of its memory in a resource variable, and a weighted sum over that memory."""
    value, feature_weights, time_weights, _ = _require_operands(op, [0, 1, 2, 4])
    state, rank, shape = State(op, 4, "svdf_memory"), get_attribute(op, "rank"), require_static_shape(time_weights)
    require(len(shape) == 2 and rank > 0 and shape[0] % rank == 0, f"rank {rank} does not fit weights of shape {shape}")
    if state.tensor.element == "qi8":
        build.approximate("an int8 memory rounds differently in float")
    filter_count, memory_size = shape
    rows, batch_size = _read_sequence(op, build, value, state, filter_count * memory_size)
    features = Projection(op, build, [feature_weights], shape_of(rows)[1]).apply(rows)
    features = _create_clip(build, *_get_representable_range(state.tensor))(features)
    previous = build.reshape(state.build_read(build), (batch_size, filter_count, memory_size))
    memory = build.reshape(features, (batch_size, filter_count, 1))
    if memory_size > 1:
        memory = build.concat([build.slice_axis(previous, 2, 1, memory_size - 1), memory], 2)
    state.build_write(build, memory)
    unit_shape = (DYNAMIC, filter_count // rank, rank * memory_size)
    terms = build.binary(
        "mul", build.reshape(memory, unit_shape), build.reshape(stack_as_float(build, [time_weights]), unit_shape)
    )
    result = build.reshape(build.reduce("sum", terms, [2]), (batch_size, DYNAMIC))
    if (bias := _build_vector(op, build, 3)) is not None:
        result = build.binary("add", result, build.with_rank(bias, 2))
    # The integer kernel applies no activation, other than the saturation of its result.
    return build.quantize(result, type_of(op.result)) if type_of(value).quantization else _activate(op, build, result)
