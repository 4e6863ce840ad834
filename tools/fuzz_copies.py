"""Modified copies of a graph, for `fuzz_rewrites.py`: with perturbed results, or with a subset of its ops."""

import numpy as np

import generator_path  # noqa: F401
from graphs import Graph, run_on_cpu
from tac.ir.cleanup import remove_dead_ops
from tac.ir.data_movement import is_data_movement
from tac.ir.functions import get_defined_functions, get_entry_block
from tac.ir.ops import get_block_ops, get_producer, get_users, is_compute_op, work_ops
from tac.ir.types import type_of


def _get_entry_block(case):
    return get_entry_block(get_defined_functions(case.module.operation)[0])


def _get_inputs(case):
    """The array of each argument."""
    return dict(zip(_get_entry_block(case).arguments, case.inputs.values(), strict=True))


def _get_outputs(case):
    return list(get_block_ops(_get_entry_block(case))[-1].operands)


def copy_ops(case, ops, outputs, arrays=None, transform=lambda graph, source, copy: copy, seed=0):
    """A case with copies of `ops` and their constants. Any other operand becomes an input with its data in `arrays`.

    `transform` gives the value that replaces each copied value.
    """
    graph, copies, arrays = Graph(seed, case.module.context), {}, arrays or _get_inputs(case)

    def copy_op(op):
        results = graph.copy_op(op, {operand: get_copy(operand) for operand in op.operands})
        copies.update({old: transform(graph, old, new) for old, new in zip(op.results, results, strict=True)})

    def get_copy(value):
        if value not in copies and value in arrays:
            copies[value] = transform(graph, value, graph.input(type_of(value), values=arrays[value]))
        elif value not in copies:
            copy_op(get_producer(value))
        return copies[value]

    for op in ops:
        copy_op(op)
    return graph.finish(*map(get_copy, outputs))


def remove_unused_values(case):
    """A copy without dead ops and unused inputs."""
    remove_dead_ops(case.module.operation)
    return copy_ops(case, work_ops(case.module.operation), _get_outputs(case))


def compute_intermediate_arrays(case):
    """The array of each argument and of each op's result, from a run on the CPU."""
    ops = work_ops(case.module.operation)
    values = [value for op in ops for value in op.results]
    copy = copy_ops(case, ops, values)
    outputs = run_on_cpu(copy.model, copy.inputs)
    return _get_inputs(case) | {value: outputs[f"out{index}"] for index, value in enumerate(values)}


def run_perturbed(case, relative_noise, seed, rounds_to_fp16=False):
    """The CPU's outputs when each f32 input and computed result has a random relative error up to `relative_noise`.

    With `rounds_to_fp16`, constants too are rounded to fp16, with its overflow and underflow.
    """

    def perturb(graph, source, value):
        tensor, producer = type_of(source), get_producer(source)
        if tensor.element != "f32" or not tensor.is_static or (producer and is_data_movement(producer)):
            return value
        if producer is None or is_compute_op(producer):
            factors = graph.rng.uniform(1 - relative_noise, 1 + relative_noise, tensor.shape)
            value = graph.binary("mul", value, graph.constant(np.asarray(factors, np.float32)))
        return graph.cast(graph.cast(value, "f16"), "f32") if rounds_to_fp16 else value

    copy = copy_ops(case, work_ops(case.module.operation), _get_outputs(case), transform=perturb, seed=seed)
    return run_on_cpu(copy.model, copy.inputs)


def shrink_case(case, is_failing):
    """Delta debugging: remove ever shorter runs of ops, as long as `is_failing` holds for the remaining ones."""
    arrays, original_outputs, smallest = compute_intermediate_arrays(case), _get_outputs(case), case
    ops = work_ops(case.module.operation)
    run_length = len(ops) // 2
    while run_length:
        for start in reversed(range(0, len(ops), run_length)):
            kept = ops[:start] + ops[start + run_length :]
            outputs = [
                value
                for op in kept
                for value in op.results
                if value in original_outputs or not any(user in kept for user in get_users(value))
            ]
            if kept and is_failing(candidate := copy_ops(case, kept, outputs, arrays)):
                ops, smallest = kept, candidate
        run_length //= 2
    return smallest
