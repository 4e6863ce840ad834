import io
import json
import struct
import zipfile

import numpy as np
import pytest

import tac
from bundles import BLOCK_BYTES, MODEL, TOKENIZER, WEIGHTS, create_litertlm, create_task, read_task
from helpers import (
    build_case,
    build_legalizable_graph,
    build_unsupported_ops,
    f32,
    get_op_names,
    read_records,
    write_model_with_external_weights,
    write_records,
)
from tac.io.bundles import open_bundle
from tac.support.files import InputFile, Span
from tac.tflite.container import read_container

CHANGED = build_case(build_legalizable_graph).model
UNCHANGED = build_case(lambda g: g.unary("tanh", g.input(f32(1, 8)))).model
ASSET = bytes(range(256)) * 70
ENCODER = {"model_type": "tf_lite_vision_encoder"}
EMBEDDER = {"model_type": "tf_lite_embedder"}
LITERTLM = create_litertlm((TOKENIZER, ASSET), (MODEL, CHANGED), (MODEL, UNCHANGED, ENCODER), (TOKENIZER, ASSET[::-1]))
INNER = create_task({"labels.txt": ASSET, "landmarks": CHANGED, "same.tflite": UNCHANGED})
TASK = create_task({"detector.tflite": CHANGED, "inner.task": INNER, "geometry.binarypb": ASSET}, alignment=64)


def read_files(data):
    return {item.name: item.file for item in open_bundle(InputFile(data)).list_files()}


def test_a_litertlm_keeps_its_other_sections_and_header():
    translated = tac.translate(LITERTLM).model
    files = read_files(translated)
    assert {name: bytes(file.data) for name, file in files.items()} == {
        "section_0": ASSET,
        "tf_lite_prefill_decode": tac.translate(CHANGED, guard_shapes=False).model,
        "tf_lite_vision_encoder": UNCHANGED,
        "section_3": ASSET[::-1],
    }
    assert [file.stream_offset % BLOCK_BYTES for file in files.values()] == [0] * 4
    assert sum(a != b for a, b in zip(translated[:BLOCK_BYTES], LITERTLM, strict=False)) in (1, 2)  # One end offset.


@pytest.mark.parametrize("size", [1, BLOCK_BYTES - 1, BLOCK_BYTES, 3 * BLOCK_BYTES + 5])
def test_resizing_a_section_moves_the_later_ones(size):
    bundle = open_bundle(InputFile(LITERTLM))
    bundle.write(out := io.BytesIO(), {"section_0": InputFile(b"x" * size)})
    sections = (TOKENIZER, b"x" * size), (MODEL, CHANGED), (MODEL, UNCHANGED, ENCODER), (TOKENIZER, ASSET[::-1])
    assert out.getvalue() == create_litertlm(*sections)


def test_a_nested_task_keeps_its_other_members_and_their_alignment():
    translated, expected = tac.translate(TASK).model, tac.translate(CHANGED).model
    members = read_task(translated)
    assert list(members) == ["detector.tflite", "inner.task", "geometry.binarypb"]
    assert (members["detector.tflite"], members["geometry.binarypb"]) == (expected, ASSET)
    assert read_task(members["inner.task"]) == {"labels.txt": ASSET, "landmarks": expected, "same.tflite": UNCHANGED}
    offsets = translated.index(expected), translated.index(members["inner.task"]), translated.rindex(ASSET)
    assert [offset % 64 for offset in offsets] == [0] * 3
    assert [file.stream_offset % 4 for file in read_files(translated).values()] == [0] * 5
    assert tac.translate(translated).model == translated


def test_a_model_in_a_task_keeps_its_appended_files():
    with zipfile.ZipFile(model := io.BytesIO(CHANGED), "a") as archive:
        archive.writestr("labels.txt", "cat")
    asset = create_task({"vocabulary": ASSET}, compression=zipfile.ZIP_DEFLATED)
    members = read_task(tac.translate(create_task({"m.tflite": model.getvalue(), "asset.zip": asset})).model)
    assert "log_softmax" not in get_op_names(members["m.tflite"])
    assert (read_task(members["m.tflite"]), members["asset.zip"]) == ({"labels.txt": b"cat"}, asset)


def test_bundles_of_one_format_nest_in_the_other():
    translated = tac.translate(create_task({"llm.litertlm": create_litertlm((TOKENIZER, INNER))}))
    assert list(translated.report.models) == [f"llm.litertlm/section_0/{name}" for name in ("landmarks", "same.tflite")]
    assert "log_softmax" not in get_op_names(
        bytes(read_files(translated.model)["llm.litertlm/section_0/landmarks"].data)
    )


@pytest.mark.parametrize("bundle", [create_litertlm((MODEL, UNCHANGED)) + b"tail", create_task({"m": UNCHANGED})])
def test_an_unchanged_bundle_is_written_byte_for_byte(bundle):
    assert tac.translate(bundle).model == bundle


def test_weights_stay_in_the_bundle_file():
    file = InputFile(create_task({"inner.task": create_task({"m.tflite": CHANGED})}))
    (model,) = open_bundle(file).list_models()
    spans = [buffer["data"] for buffer in read_container(model.file).root["buffers"] if buffer["data"]]
    assert model.file.data.obj is file.data.obj
    assert all(isinstance(span, Span) for span in spans)


def test_external_weights_come_from_their_section(tmp_path):
    root = read_records(write_model_with_external_weights(tmp_path).read_bytes())
    groups = (root["external_buffer_groups"][0].updated(name=b"tflite_weights"),)
    model = write_records(tmp_path / "renamed.tflite", root.updated(external_buffer_groups=groups)).read_bytes()
    weights = (tmp_path / "weights.bin").read_bytes()
    bundle = create_litertlm((MODEL, model), (WEIGHTS, weights))
    translated = tac.translate(bundle).model
    assert translated != bundle and translated.endswith(weights)
    assert [check.problem for check in tac.verify(bundle, translated).checks] == [None]


def test_explain_covers_each_model_in_each_format(command, tmp_path):
    (path := tmp_path / "<b>.task").write_bytes(TASK)
    names = ["detector.tflite", "inner.task/landmarks", "inner.task/same.tflite"]
    status, text, _ = command("explain", path, "--require-full")
    assert status == 1 and all(f"\n{name} on GPU,CPU" in text for name in names)
    document = json.loads(command("explain", path, "--format=json").out)
    assert (document["format"], list(document["models"])) == ("tac-bundle-report", names)
    assert [len(model["original"]["blockers"]) for model in document["models"].values()] == [1, 1, 0]
    page = command("explain", path, "--format=html").out
    assert page.count("<iframe sandbox") == 3 and "<b>" not in page
    assert "name one with --bundle-model" in command("explain", path, "--format=model-explorer").err
    selected = command("explain", path, "--format=model-explorer", "--require-full", "--bundle-model", names[2])
    assert selected.status == 0 and json.loads(selected.out)["main"]["results"]["out0"]["value"] == "GPU"


def test_translate_updates_a_bundle_in_place_unless_a_model_falls_back(command, tmp_path):
    (path := tmp_path / "m.litertlm").write_bytes(LITERTLM)
    assert tac.translate(create_litertlm((MODEL, CHANGED), (MODEL, CHANGED, EMBEDDER)), require_full=True)
    status, _, err = command("translate", path, "-o", path, "--require-full")
    assert status == 0 and "m.litertlm: 2 models" in err and path.read_bytes() == tac.translate(LITERTLM).model
    unsupported = build_case(lambda g: build_unsupported_ops(g, g.input(f32(1, 8)))).model
    path.write_bytes(bundle := create_litertlm((MODEL, CHANGED), (MODEL, unsupported, ENCODER)))
    status, _, err = command("translate", path, "-o", path, "--require-full")
    assert (status, path.read_bytes()) == (1, bundle)
    assert "'tf_lite_vision_encoder' is not fully delegated" in err and "no CPU fallback" in err


@pytest.mark.parametrize(
    "flags",
    [
        ["--output-mlir"],
        ["--narrow-io"],
        ["--explicit-state"],
        ["--export-runtime-metadata"],
        ["--input-shape", "missing=1"],
    ],
)
def test_flags_that_do_not_suit_a_bundle_are_errors(flags, command, tmp_path):
    (path := tmp_path / "m.task").write_bytes(TASK)
    status, _, err = command("translate", path, "-o", tmp_path / "out", *flags)
    assert (status, err.count("\n"), list(tmp_path.iterdir())) == (1, 1, [path])
    assert "bundle" in err.replace(str(tmp_path), "")


def test_opt_and_profile_read_the_models(command, tmp_path):
    (path := tmp_path / "m.litertlm").write_bytes(LITERTLM)
    assert "has 2 models; name one with --bundle-model: tf_lite_prefill_decode, tf" in command("opt", path).err
    assert "log_softmax" in command("opt", path, "--bundle-model=tf_lite_prefill_decode").out
    assert "CPU: 3 ops" in command("profile", path, "--seconds=0.01").err


def test_verify_names_the_model_or_asset_that_differs():
    original = create_task({"a": UNCHANGED, "b": UNCHANGED, "labels": b"cat"})
    verdict = tac.verify(original, create_task({"a": UNCHANGED, "b": CHANGED, "labels": b"cat"}))
    assert [(check.model, bool(check.problem)) for check in verdict.checks] == [("a", False), ("b", True)]
    assert "'labels' has other" in str(
        tac.verify(original, create_task({"a": CHANGED, "b": CHANGED, "labels": b"dog"}))
    )
    assert "only the first bundle has 'b'" in str(tac.verify(original, create_task({"a": CHANGED, "labels": b"cat"})))
    with pytest.raises(tac.CannotCheck, match="only with another bundle"):
        tac.verify(original, UNCHANGED)


def test_samples_go_to_the_models_that_have_those_inputs():
    product = build_case(lambda g: g.binary("mul", g.input(f32(1, 8)), g.input(f32(1, 8)))).model
    report = tac.explain(create_task({"a": UNCHANGED, "b": product}), inputs={"in1": np.full((1, 8), 6e4, "f4")})
    assert [bool(model.ranges.findings) for model in report.models.values()] == [False, True]


def nest_task(depth):
    return create_task({"m.task": nest_task(depth - 1)} if depth else {"m.tflite": UNCHANGED})


MALFORMED = {
    "the preamble alone has 32": LITERTLM[:20],
    "format version is 2": LITERTLM[:8] + b"\2" + LITERTLM[9:],
    "the header ends at byte": LITERTLM[:100],
    "an offset points outside the header": LITERTLM[:32] + b"\xff\xff\0\0" + LITERTLM[36:],
    "section 3 ends at byte": LITERTLM[:-1],
    "is reversed or overlaps": LITERTLM.replace(struct.pack("<Q", 3 * BLOCK_BYTES), struct.pack("<Q", BLOCK_BYTES), 1),
    "'tf_lite_prefill_decode' is not in the .tflite format": create_litertlm((MODEL, ASSET)),
    "tf_lite_prefill_decode: the model is truncated": create_litertlm((MODEL, CHANGED[:200])),
    "the bundle has no .tflite model": create_litertlm((TOKENIZER, ASSET)),
    "the zip directory is missing": TASK[:-30],
    "'detector.tflite' fails its CRC-32 check": TASK.replace(b"TFL3", b"TFL4", 1),
    "inner.task: the bundle is truncated": create_task({"inner.task": INNER[:-30]}),
    "'m.tflite' is compressed": create_task({"m.tflite": CHANGED}, compression=zipfile.ZIP_DEFLATED),
    "the zip archive has no .tflite model": create_task({"data.pkl": ASSET}),
    "nest more than 8 deep": nest_task(9),
}


@pytest.mark.parametrize("cause", MALFORMED)
def test_a_malformed_bundle_is_one_line_that_names_the_cause(cause, command, tmp_path):
    (path := tmp_path / "bad").write_bytes(MALFORMED[cause])
    status, _, err = command("translate", path, "-o", path)
    assert (status, err.count("\n"), path.read_bytes()) == (1, 1, MALFORMED[cause])
    assert cause in err and str(path) in err
