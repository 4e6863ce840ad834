"""What LiteRT-LM relies on in the models of a bundle."""

import numpy as np
import pytest

import tac
from bundles import MODEL, create_litertlm, create_task, read_task
from graphs import Graph
from helpers import build_case, build_legalizable_graph, f32, get_op_names, i32, read_records, write_records
from tac.analysis.magic_dimensions import MagicDimensions
from tac.bindings import ir
from tac.io.bundles import open_bundle
from tac.ir.ops import get_producer, to_attribute
from tac.ir.types import Quantization, shape_of, type_of
from tac.support.files import InputFile
from tac.tflite.magic_numbers import find_magic_numbers, replace_magic_numbers
from tac.tflite.model import SIGNATURES, Model
from tac.tflite.shared_storage import separate_shared_constants
from tac.tflite.writer import serialize_model

CONTEXT = 37


def create_language_model(build, shape=(1, 2, CONTEXT), key="decode", name="mask", other_keys=()):
    """A model with one signature, whose first input has the given name and shape."""
    case = build_case(lambda g: build(g, g.input(f32(*shape))))
    inputs = [[name if index == 0 else f"in{index}", index] for index in range(len(case.inputs))]
    function = ir.FlatSymbolRefAttr.get("main", case.module.context)
    signature = {"key": key, "function": function, "inputs": inputs, "outputs": [["output", 0]]}
    case.module.operation.attributes[SIGNATURES] = to_attribute(
        [signature, *(signature | {"key": item} for item in other_keys)], case.module.context
    )
    return serialize_model(Model(case.module))


def translate_in_bundle(model, items=(), **options):
    translation = tac.translate(create_litertlm((MODEL, model, items)), **options)
    (member,) = open_bundle(InputFile(translation.model)).list_models()
    return bytes(member.file.data), translation.report


def pack_model(model):
    return create_litertlm((MODEL, model))


@pytest.mark.parametrize(
    ("key", "name", "size", "expected"),
    [
        ("decode", "mask", 37, [(37, b"", 32)]),
        ("prefill_128", "local_mask", 32003, [(32003, b"", 128)]),
        ("prefill", "input_pos", 11, [(11, b"prefill", 8)]),
        ("decode", "input_pos", 11, []),
        ("decode", "mask", 7, []),
        ("decode", "mask", 121, []),
        ("encode", "mask", 37, []),
    ],
)
def test_magic_numbers_are_primes_in_particular_inputs(key, name, size, expected):
    model = create_language_model(lambda g, x: g.unary("abs", x), (1, size), key, name)
    assert find_magic_numbers(read_records(model)) == expected


def test_replacing_magic_numbers_gives_the_model_of_that_size(tmp_path):
    def build(g, x):
        return g.slice(g.reshape(x, (1, 2 * shape_of(x)[2], 1)), (0, 0, 0), (1, shape_of(x)[2], 1))

    root = read_records(create_language_model(build))
    replaced = write_records(tmp_path / "replaced.tflite", replace_magic_numbers(root, find_magic_numbers(root)))
    assert tac.verify(create_language_model(build, (1, 2, 32)), replaced)


def build_positions(g, x):
    limits = [g.ints(value) for value in (0, shape_of(x)[-1], 1)]
    positions = g.cast(g.op("range", limits, i32(shape_of(x)[-1])), "f32")
    return g.binary("add", x, g.binary("mul", positions, g.constant(np.float32([[1], [2]]))))


def build_length(g, x):
    return g.binary("mul", x, g.cast(g.reduce("reduce_max", g.op("shape", [x], i32(3)), [0]), "f32"))


def build_scaled_sum(g, x):
    return g.binary("mul", g.reduce("sum", x, [2]), 1 / shape_of(x)[2])


def build_normalization(g, x):
    variance = g.reduce("mean", g.binary("mul", x, x), [2])
    return g.binary("mul", x, g.unary("rsqrt", g.binary("add", variance, 1e-5)))


@pytest.mark.parametrize("build", [build_positions, build_length, build_scaled_sum])
def test_no_rule_bakes_in_a_magic_number(build):
    model = create_language_model(build)
    assert not tac.verify(pack_model(model), pack_model(tac.translate(model).model), calls=1)
    translation = tac.translate(pack_model(model))
    assert not any("left unchanged" in note for note in translation.report.notes["tf_lite_prefill_decode"])
    verdict = tac.verify(pack_model(model), translation.model, calls=1)
    assert verdict and verdict.checks[0].model == "tf_lite_prefill_decode, with 37 as 32"


def test_rules_still_apply_along_a_magic_dimension():
    model = create_language_model(lambda g, x: g.unary("log_softmax", x))
    translated, report = translate_in_bundle(model)
    assert "log_softmax" not in get_op_names(translated)
    assert report.models["tf_lite_prefill_decode"].translated.is_whole
    assert tac.verify(pack_model(model), pack_model(translated), calls=1)


def test_a_language_model_in_a_task_file_is_protected_too():
    model = create_language_model(build_positions)
    bundle = create_task({"TF_LITE_PREFILL_DECODE": model, "TOKENIZER_MODEL": b"vocabulary"})
    assert "range" in get_op_names(read_task(tac.translate(bundle).model)["TF_LITE_PREFILL_DECODE"])
    assert "range" not in get_op_names(read_task(tac.translate(create_task({"other": model})).model)["other"])


OPS = {
    "reshape that keeps the factor": (lambda g, x: g.reshape(x, (2 * CONTEXT, 4)), True),
    "reshape that squares it": (lambda g, x: g.reshape(g.input(f32(CONTEXT, CONTEXT)), (CONTEXT**2,)), False),
    "transpose": (lambda g, x: g.transpose(x, (1, 0, 2)), True),
    "slice of another axis": (lambda g, x: g.slice_axis(x, 2, 1, 2), True),
    "slice of the magic axis": (lambda g, x: g.slice_axis(x, 1, 0, 1), False),
    "slice from a multiple": (lambda g, x: g.slice_axis(g.concat([x, x], 1), 1, CONTEXT, CONTEXT), False),
    "concatenation of multiples": (lambda g, x: g.concat([x, x], 1), True),
    "concatenation with a remainder": (lambda g, x: g.concat([x, g.input(f32(2, 3, 4))], 1), False),
    "concatenation to a multiple": (lambda g, x: g.concat([g.input(f32(30)), g.input(f32(7))], 0), False),
    "pad of another axis": (lambda g, x: g.pad(x, [(0, 0), (0, 0), (1, 1)]), True),
    "pad of the magic axis": (lambda g, x: g.pad(x, [(0, 0), (0, 3), (0, 0)]), False),
    "tile to a multiple": (lambda g, x: g.tile(g.input(f32(1, 4)), (CONTEXT, 1)), False),
    "gather at fixed indices": (lambda g, x: g.gather(x, g.ints([36]), 1), False),
    "gather at computed indices": (lambda g, x: g.gather(x, g.input(i32(2)), 1), True),
    "constant": (lambda g, x: g.constant(np.zeros(CONTEXT, np.float32)), False),
    "unknown op": (lambda g, x: g.opaque("unknown", [x], [x.type])[0], False),
}


@pytest.mark.parametrize(("build", "is_valid"), OPS.values(), ids=OPS)
def test_only_ops_that_commute_with_the_replacement_are_valid(build, is_valid):
    graph = Graph(0)
    op = get_producer(build(graph, graph.input(f32(2, CONTEXT, 4))))
    assert (MagicDimensions([CONTEXT]).find_defect(op) is None) == is_valid


@pytest.mark.parametrize(("name", "bound", "is_valid"), [("maximum", 0, True), ("minimum", CONTEXT - 1, False)])
def test_an_index_is_not_clamped_to_a_magic_dimension(name, bound, is_valid):
    graph = Graph(0)
    table, indices = graph.input(f32(CONTEXT, 4)), graph.input(i32(2))
    root = get_producer(graph.gather(table, indices, 0))
    graph.created.clear()
    value = graph.gather(table, graph.binary(name, indices, bound), 0)
    assert (MagicDimensions([CONTEXT]).find_rewrite_defect([root], graph.created, [value]) is None) == is_valid


def test_a_change_that_no_constraint_saw_leaves_the_model_unchanged(monkeypatch):
    monkeypatch.setattr(MagicDimensions, "find_rewrite_defect", lambda *_: None)
    model = create_language_model(build_positions)
    translated, report = translate_in_bundle(model)
    assert translated == model and "left unchanged" in report.summary()


def create_composite_model(name, operand_count):
    def build(g, x):
        body = Graph(0, module=g.module, symbol="body")
        arguments = [body.input(type_of(x)) for _ in range(operand_count)]
        body.close(body.unary("log_softmax", arguments[0]))
        operands = [x, *(g.input(type_of(x)) for _ in arguments[1:])]
        symbol = ir.FlatSymbolRefAttr.get("body", g.context)
        return g.opaque("stablehlo_composite", operands, [x.type], name=name, decomposition=symbol)

    return create_language_model(build, (1, 2, 4, 8))


@pytest.mark.parametrize(("name", "operand_count"), [("odml.rms_norm", 1), ("odml.cache_update", 3)])
def test_composites_that_litert_lm_runs_stay_with_their_decompositions(name, operand_count):
    model = create_composite_model(name, operand_count)
    translated, report = translate_in_bundle(model)
    layout = report.models["tf_lite_prefill_decode"].translated
    assert (translated, layout.nodes, layout.is_whole) == (model, 1, True)
    assert tac.translate(model).model != model


@pytest.mark.parametrize(("name", "is_kept"), [("odml.fused_sdpa_cache_update", True), ("test.other", False)])
def test_an_unsupported_composite_is_inlined_unless_it_manages_the_cache(name, is_kept):
    translated, _ = translate_in_bundle(create_composite_model(name, 2))
    assert any("composite" in op_name for op_name in get_op_names(translated)) == is_kept


def test_no_op_is_moved_to_the_cpu():
    def build(g, x):
        return g.unary("tanh", g.unary("exp", g.binary("add", g.unary("tanh", x), 14.0)))

    model = create_language_model(build, (1, 8))
    layout = tac.explain(model).translated
    assert layout.delegated < layout.nodes
    layout = translate_in_bundle(model)[1].models["tf_lite_prefill_decode"].translated
    assert layout.delegated == layout.nodes


def test_softmax_needs_no_guard_with_infinite_float_capping(gpu):
    def build(g, mask):
        scores = g.matmul(g.input(f32(1, 1, 4, 8)), g.input(f32(1, 1, 8, 4)))
        return g.unary("softmax", g.binary("add", scores, mask), beta=1.0)

    model = create_language_model(build, (1, 1, 4, 4))
    assert "floor_masked_scores" in tac.explain(model).rewrites
    assert translate_in_bundle(model, optimize=False)[0] == model
    masked = {"mask": np.full((1, 1, 4, 4), np.finfo(np.float32).min, np.float32)}
    assert tac.verify(pack_model(model), pack_model(model), device_specs="GPU,CPU", inputs=masked, calls=1)


@pytest.mark.parametrize("items", [{"backend_constraint": "cpu"}, {"model_type": "TF_LITE_EMBEDDER"}])
def test_a_model_that_never_runs_on_the_gpu_is_not_rewritten_for_it(items):
    model = build_case(build_legalizable_graph).model
    assert translate_in_bundle(model, items)[0] == model
    assert translate_in_bundle(model, {"backend_constraint": "cpu,gpu"})[0] != model


def test_a_model_with_f32_activations_gets_no_fp16_rewrites():
    model = create_language_model(build_normalization, (1, 2, 8))
    assert translate_in_bundle(model, {"prefer_activation_type": "fp32"}, optimize=False)[0] == model
    assert translate_in_bundle(model)[0] != model


def test_weights_with_new_scales_get_their_own_buffer():
    def create_model(*scales):
        def build(g):
            x, weights = g.input(f32(1, 8)), g.rng.integers(-99, 99, (8, 8), np.int8)
            return [g.linear(x, g.constant(weights, Quantization.of([scale], [0])), g.none()) for scale in scales]

        return read_records(build_case(build).model)

    def list_buffers(root):
        return [tensor["buffer"] for tensor in root["subgraphs"][0]["tensors"] if tensor["shape"] == (8, 8)]

    original, rescaled = create_model(0.5, 0.5, 0.5), create_model(0.25, 0.5, 0.25)
    (shared,) = set(list_buffers(rescaled))
    separated, new = separate_shared_constants(rescaled, original), len(rescaled["buffers"])
    assert list_buffers(separated) == [new, shared, new]
    assert separated["buffers"][new] == separated["buffers"][shared]
    assert separate_shared_constants(all_rescaled := create_model(0.25, 0.25), original) is all_rescaled


def test_optimizations_do_not_copy_weights_that_signatures_share():
    def build(g, x):
        return g.binary("mul", g.linear(g.unary("tanh", x), g.weights(f32(256, 256)), g.none()), 0.3)

    model, shared = (create_language_model(build, (1, 512, 256), other_keys=keys) for keys in ([], ["prefill"]))
    assert "mul" not in get_op_names(translate_in_bundle(model)[0])
    assert "mul" in get_op_names(translate_in_bundle(shared)[0])


def test_legalization_may_create_weights_although_signatures_share_the_original():
    def build(g, x):
        return g.linear(x, g.unary("tanh", g.weights(f32(256, 256))), g.none())

    model = create_language_model(build, (1, 4, 256), other_keys=["prefill"])
    assert "tanh" not in get_op_names(translate_in_bundle(model, size_budget=1 << 20)[0])


def test_new_tensors_get_no_name_that_selects_special_storage(tmp_path):
    original = read_records(build_case(build_legalizable_graph).model)
    (subgraph,) = original["subgraphs"]
    tensors = tuple(
        tensor.updated(name=b"logits") if tensor["name"] == b"out0" else tensor for tensor in subgraph["tensors"]
    )
    model = write_records(tmp_path / "m", original.updated(subgraphs=(subgraph.updated(tensors=tensors),))).read_bytes()
    names = [tensor["name"] for tensor in read_records(translate_in_bundle(model)[0])["subgraphs"][0]["tensors"]]
    assert [name for name in names if b"logits" in name] == [b"logits"]
    assert any(name.startswith(b"LOGITS") for name in names)
