"""What validation runs on, and what the reports and the flags make of its result."""

import json

import flatbuffers
import numpy as np
import pytest

import tac
from graphs import Graph
from helpers import EXAMPLE, build_case, build_legalizable_graph, f32, i32
from tac.analysis.input_traits import create_sample_source
from tac.hardware.gpu import Gpu
from tac.ir.constants import STRING
from tac.ir.ops import to_attribute
from tac.ir.types import TensorType, to_mlir
from tac.runtime.cpu import CpuModel
from tac.runtime.samples import Role
from tac.tflite.input_metadata import read_input_ranges


def generate_samples(case, **ranges):
    source = create_sample_source(case.module.operation, None, None, ranges)
    return list(source.generate_samples(CpuModel(case.model).get_signatures()))


def get_input(sample, name="in0", call_index=0):
    return sample.calls[call_index][1][name]


def test_unknown_range_is_guessed_several_ways():
    samples = generate_samples(build_case(build_legalizable_graph))
    descriptions = ["standard normal", "0 to 1", "near-silence", "zeros", "0 to 255", "constant rows", "a large offset"]
    assert [sample.description for sample in samples] == descriptions
    assert [sample.is_primary for sample in samples] == [True, *[False] * 6]


def test_preprocessing_shows_the_range():
    case = build_case(lambda g: g.binary("sub", g.binary("div", g.input(f32(1, 32, 32, 3)), 127.5), 1.0))
    sample = generate_samples(case)[0]
    assert sample.role is Role.KNOWN
    assert (get_input(sample).min(), get_input(sample).max()) == pytest.approx((0, 255), abs=1)


def test_indices_span_their_table_and_masks_are_padded():
    def build(g):
        embeddings = g.gather(g.weights(f32(1000, 4)), g.input(i32(1, 64), 0, 9), 0)
        return [embeddings, g.cast(g.input(i32(1, 64)), "f32")]

    (sample,) = generate_samples(build_case(build))
    assert np.median(get_input(sample)) < 100 < 900 < get_input(sample, call_index=1).max() < 1000
    assert get_input(sample, "in1").tolist() == [[1] * 22 + [0] * 42]
    assert get_input(sample, "in1", 1).all()


def test_declared_range_bounds_every_sample():
    samples = generate_samples(build_case(build_legalizable_graph), in0=(2.0, 3.0))
    assert [sample.description for sample in samples] == ["2 to 3", "constant rows in 2 to 3"]
    assert all(get_input(sample).min() >= 2 and get_input(sample).max() <= 3 for sample in samples)


def encode_metadata(tensor_slot, first, second):
    """Metadata whose only input has normalization options (slot 4) or statistics (slot 5) with two float vectors."""
    builder = flatbuffers.Builder()

    def add_table(references, union_type=0):
        builder.StartObject(8)
        if union_type:
            builder.PrependUint8Slot(0, union_type, 0)
        for slot, offset in references.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    def add_list(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    item = add_table(dict(enumerate(builder.CreateNumpyVector(np.float32(values)) for values in (first, second))))
    tensor = add_table({tensor_slot: add_list(add_table({1: item}, 1)) if tensor_slot == 4 else item})
    builder.Finish(add_table({3: add_list(add_table({2: add_list(tensor)}))}), b"M001")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (encode_metadata(4, [127.5], [127.5]), {0: (-1, 1)}),
        (encode_metadata(5, [255, 200], [0, 5]), {0: (0, 255)}),
        (encode_metadata(4, [0], [0]), {}),
        (encode_metadata(5, [255], [0])[:30], {}),
    ],
    ids=["normalization", "statistics", "zero deviation", "truncated"],
)
def test_metadata_gives_the_range(content, expected):
    module = Graph(0).module
    module.operation.attributes["tfl.metadata"] = to_attribute({"TFLITE_METADATA": content}, module.context)
    assert read_input_ranges(module.operation) == expected


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--input-range=args_0=5,1"], 2, "not of the form NAME=LOW,HIGH"),
        (["--input-range=args_0=0,inf"], 2, "not of the form NAME=LOW,HIGH"),
        (["--input-range=args_0=0,1", "--input-range=args_0=0,2"], 2, "more than once"),
        (["--input-range=typo=0,1"], 1, "a range is given for 'typo', but the model's inputs are: args_0, args_1"),
    ],
)
def test_wrong_range_is_an_error(flags, status, message, command, tmp_path):
    outcome = command("translate", EXAMPLE, "-o", tmp_path / "out.tflite", *flags)
    assert (outcome.status, message in outcome.err, (tmp_path / "out.tflite").exists()) == (status, True, False)


def build_overflow(g):
    return g.unary("exp", g.binary("mul", g.input(f32(64, 4)), -6.0))


def test_every_format_has_the_verdict():
    report = tac.explain(build_case(build_overflow).model)
    for text in (report.summary(), report.to_text(), report.to_html(), report.to_model_explorer()):
        text = " ".join(text.split())
        assert "not finite in simulated fp16 (tolerance 0.03)" in text
        assert "standard normal (also tried: " in text
        assert "the error arises at exp" in text
    assert report.to_html().index("simulated fp16") < report.to_html().index("fallback causes")
    validation = json.loads(report.to_json(), parse_constant=pytest.fail)["validation"]
    assert validation["outputs"] == [{"signature": "", "output": "out0", "f32_error": 0, "fp16_error": None}]
    assert (validation["delegated_nodes"], validation["nodes"], len(validation["warnings"])) == (2, 2, 1)


def test_require_full_fails_on_non_finite_results():
    model = build_case(build_overflow).model
    with pytest.raises(tac.TacError, match="gives infinite or NaN results"):
        tac.translate(model, require_full=True)
    assert tac.translate(model, require_full=True, input_ranges={"in0": (0, 1)}).model == model


def test_require_full_fails_on_the_accelerators_own_node_count(monkeypatch):
    monkeypatch.setattr(Gpu, "refusal", lambda self, op: None)
    model = build_case(build_legalizable_graph).model
    report = tac.explain(model)
    assert report.translated.is_whole
    assert report.validation.warnings == ["LiteRT's GPU accelerator takes only 1 of 2 nodes"]
    with pytest.raises(tac.TacError, match="not fully delegated"):
        tac.translate(model, require_full=True)


def test_output_is_the_same_without_a_driver(process, tmp_path, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "missing.json"))
    (tmp_path / "in.tflite").write_bytes(model := build_case(build_legalizable_graph).model)
    done = process("tac-translate", tmp_path / "in.tflite")
    monkeypatch.undo()
    result = tac.translate(model)
    assert done.stdout == result.model
    assert f"the GPU takes {result.report.translated.nodes} of".encode() in done.stderr


def build_string_input(g):
    text = g.input(TensorType((2,), STRING), values=np.array([b"a", b"b"]))
    return [g.reshape(text, (1, 2)), build_legalizable_graph(g)]


def build_custom_op(g):
    x = build_legalizable_graph(g)
    return g.opaque("custom", [x], [x.type], custom_code="Unknown")


def build_random_op(g):
    noise = g.opaque("random_uniform", [g.ints([1, 8])], [to_mlir(f32(1, 8), g.context)])[0]
    return g.binary("add", build_legalizable_graph(g), noise)


@pytest.mark.parametrize(
    ("build", "cause"),
    [(build_string_input, "the input 'in0'"), (build_custom_op, "Unknown"), (build_random_op, "random")],
)
def test_model_that_cannot_be_compared_translates_and_says_so(build, cause):
    report = tac.translate(build_case(build).model).report
    assert cause in report.validation.unchecked[0]
    assert (report.validation.outputs, report.validation.rollbacks) == ([], [])
    assert "unchecked: the results" in report.summary()


def test_stages_are_validated(tmp_path):
    report = tac.translate(build_case(build_legalizable_graph).model, stages=tmp_path, io_device="GPU").report
    assert 0 < report.validation.outputs[0].fp16_error < 0.005
