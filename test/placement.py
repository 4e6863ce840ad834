"""Helpers for tests that translate a small graph for a device, and predict where its ops run."""

import numpy as np

import tac
from graphs import describe_differences, read_model_bytes, run_on_cpu
from helpers import f32
from tac.hardware import get_hardware
from tac.ir.functions import get_defined_functions
from tac.ir.ops import get_op_name
from tac.legalization.delegation import predict_delegation
from tac.target.legality import get_reason_code


def translate_case(case, device, **options):
    model = tac.translate(case.model, device_specs=[device, "CPU"], precision="f32", **options).model
    assert describe_differences(run_on_cpu(case.model, case.inputs), run_on_cpu(model, case.inputs)) == ""
    return model


def predict_placement(model, device):
    """The names of the ops on the CPU, and the codes of the known defects that the device will run."""
    module = read_model_bytes(model).module
    delegation = predict_delegation(get_defined_functions(module.operation)[0], get_hardware(device))
    reasons = [delegation.graph_reason, *(delegation.unsupported_reasons[node] for node in delegation.defective_nodes)]
    names = [get_op_name(op).removeprefix("tfl.") for op in delegation.fallback_ops]
    return names, [get_reason_code(reason) for reason in reasons if reason]


def build_causal_select(g):
    return g.select(g.constant(np.tri(8, dtype=bool)[None, None]), g.input(f32(1, 2, 8, 8)), g.full((), -9, f32()))
