"""Checks the protection of magic numbers against all rules, on the generated cases of every op."""

import io
from types import SimpleNamespace

import numpy as np

from cases import GENERATORS, sample_case
from graphs import describe_differences, run_on_cpu
from helpers import read_records
from tac.driver.litert_lm import LiteRtLmModule
from tac.driver.pipeline import Options
from tac.ir.diagnostics import handle_diagnostics
from tac.runtime.cpu import RunError
from tac.runtime.process import RuntimeProcess
from tac.support.files import InputFile
from tac.target.destination import Destination
from tac.tflite.container import write_container
from tac.tflite.magic_numbers import MagicNumber, replace_magic_numbers
from tac.tflite.schema import get_table
from tac.tflite.writer import serialize_model

NUMBER = MagicNumber(5, b"", 4)
"""Generated shapes are small, so a prime that they use stands in for a real magic number."""


def run_resized(model, inputs, process):
    root = read_records(model).updated(signature_defs=(get_table("SignatureDef")(),))
    root = replace_magic_numbers(root, [NUMBER]).updated(signature_defs=())
    write_container(out := io.BytesIO(), root, None, None)
    tensors, indices = root["subgraphs"][0]["tensors"], root["subgraphs"][0]["inputs"]
    shapes = {tensors[index]["name"].decode(): tensors[index]["shape"] for index in indices}
    return run_on_cpu(out.getvalue(), {name: np.resize(inputs[name], shapes[name]) for name in shapes}, process)


def compare_resized_translations(seeds, magic_numbers, context):
    """Yields, for each case that a rule changes, how it differs from its original once both are resized."""
    exporter = SimpleNamespace(destination=Destination.RUNTIME)
    with RuntimeProcess() as process, handle_diagnostics(lambda _: None):
        for name, seed in ((name, seed) for seed in seeds for name in sorted(GENERATORS)):
            case = sample_case(name, seed, context)
            if not case or not any(NUMBER.value in array.shape for array in case.inputs.values()):
                continue
            try:
                expected = run_resized(case.model, case.inputs, process)
            except RunError:
                continue
            job = LiteRtLmModule(
                InputFile(case.model), exporter, Options(guard_shapes=False), magic_numbers, in_detail=False
            )
            model, report = job.transform()
            if report.rewrites:
                try:
                    problem = describe_differences(expected, run_resized(serialize_model(model), case.inputs, process))
                except RunError as error:
                    problem = str(error)
                yield problem and f"{name}, seed {seed}, {list(report.rewrites)}: {problem}"


def test_translations_stay_right_when_magic_numbers_are_replaced(context):
    problems = list(compare_resized_translations(range(1), [NUMBER.value], context))
    assert len(problems) > 4
    assert list(filter(None, problems)) == []


def test_translations_break_without_the_protection(context):
    assert any(compare_resized_translations(range(20), [], context))
