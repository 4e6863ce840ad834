"""Translating a model that LiteRT-LM loads: its GPU options, its composites and the dimensions that it replaces."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace

from tac.analysis.magic_dimensions import MagicDimensions
from tac.bindings import ir
from tac.driver.exporters import Exporter
from tac.driver.importers import FileImporter
from tac.driver.module import TacModule
from tac.driver.pipeline import Options
from tac.hardware.gpu import Gpu
from tac.ir.attributes import NATIVE_DECOMPOSITION
from tac.ir.cleanup import get_referenced_symbols
from tac.ir.functions import get_functions_by_symbol, is_private
from tac.ir.identity import OpSet
from tac.ir.ops import get_attribute, get_nested_ops, get_op_name, is_compute_op, is_constant
from tac.ir.types import operand_types, result_types
from tac.passes import Pass
from tac.report.document import Report
from tac.rewriter.budget import count_stored_bytes
from tac.rewriter.constraints import Phase, ProposedRewrite, use_rewrite_constraints
from tac.rewriter.rule import ReportedMatchFailure, require
from tac.rewrites import control_flow, masks
from tac.support.files import InputFile
from tac.target.table import TableOverlay
from tac.tflite.model import Model
from tac.tflite.signatures import get_declared_signatures

_COMPOSITES = ("stablehlo.composite", "tfl.stablehlo_composite")
_CACHE_READERS = ("odml.runtime_bmm", "odml.sdpa_transposed", "odml.short_conv_step")
_MAX_UNSHARED_BYTES = 64 << 10
_GPU_OVERLAY = TableOverlay(ignored_codes=("composite_crash", "negative_start"))
"""LiteRT-LM's own build of the accelerator runs the composites that it accepts. No cache position is negative."""


@dataclass
class _Importer:
    file: InputFile
    magic_dimensions: MagicDimensions
    gpus: list[Gpu] = field(default_factory=list)
    signature_count: int = 0
    original_shapes: set[Hashable] = field(default_factory=set)
    """The `_get_shape_key` of each op, if there are magic numbers."""

    def import_model(self, context: ir.Context) -> Model:
        model = FileImporter(self.file).import_model(context)
        self._mark_native_decompositions(model.module.operation)
        self.signature_count = len(get_declared_signatures(model.module.operation))
        if self.magic_dimensions.numbers:
            self.original_shapes = set(map(_get_shape_key, get_nested_ops(model.module.operation)))
        return model

    def _mark_native_decompositions(self, module: ir.Operation) -> None:
        """Mark the private functions that only composites lead to which the GPU runs as its own kernels."""
        functions = get_functions_by_symbol(module)
        unreached = {symbol: function for symbol, function in functions.items() if is_private(function)}
        pending = [function for symbol, function in functions.items() if symbol not in unreached]
        while pending and unreached:
            for op in get_nested_ops(pending.pop()):
                if not self._is_native_composite(op):
                    pending += [unreached.pop(symbol) for symbol in get_referenced_symbols(op) if symbol in unreached]
        for function in unreached.values():
            NATIVE_DECOMPOSITION.set(function, True)

    def _is_native_composite(self, op: ir.Operation) -> bool:
        return get_op_name(op) in _COMPOSITES and any(gpu.supports(op) for gpu in self.gpus)


class LiteRtLmModule(TacModule):
    """A translation whose result is the original model, unless LiteRT-LM can load the rewritten one."""

    def __init__(
        self, file: InputFile, exporter: Exporter, options: Options, magic_numbers: Collection[int], *, in_detail: bool
    ) -> None:
        self._magic_dimensions = MagicDimensions(magic_numbers)
        self._importer = _Importer(file, self._magic_dimensions)
        super().__init__(self._importer, exporter, options, in_detail=in_detail)
        self.notes: list[str] = []
        self._rejection: str | None = None
        self._gpus = self._importer.gpus = [device for device in self.hardware.values() if isinstance(device, Gpu)]
        for gpu in self._gpus:
            gpu.table = gpu.table.apply_overlay(_GPU_OVERLAY)
            gpu.limits = replace(gpu.limits, clamps_softmax_input=True)
            gpu.fallback_rules = ()  # A model with an op that the GPU rejects does not load.

    def passes(self) -> Sequence[Pass]:
        return () if self._rejection else super().passes()

    def transform(self) -> tuple[Model, Report]:
        with use_rewrite_constraints([self._check_rewrite]):
            model, report = super().transform()
        self._rejection = self._find_regression(model, report)
        if self._rejection:
            self.notes.append(f"left unchanged, because after translation {self._rejection}")
            model, report = super().transform()
        if self._gpus and report.translated.delegated < report.translated.nodes:
            self.notes.append("LiteRT-LM has no CPU fallback, so its GPU back end cannot load this model")
        return model, report

    def _check_rewrite(self, rewrite: ProposedRewrite) -> None:
        require(rewrite.rule is not masks.floor_masked_scores, "LiteRT-LM's GPU clamps the operand of softmax")
        roots = list(OpSet((rewrite.root, *(value.owner.operation for value in rewrite.other_replacements))))
        if any(map(_is_cache_composite, roots)):
            raise ReportedMatchFailure("LiteRT-LM manages its cache through this composite")
        if self._importer.signature_count > 1 and rewrite.phase is Phase.OPTIMIZATION:
            # Each signature is optimized on its own, so the others could keep the original weights.
            size_bytes = sum(map(count_stored_bytes, filter(is_constant, rewrite.created)))
            require(size_bytes <= _MAX_UNSHARED_BYTES, f"{size_bytes} bytes of new weights would not be shared")
        # Magic numbers are replaced in a decomposition as they are in its caller.
        if not self._magic_dimensions.numbers or not rewrite.values or rewrite.rule is control_flow.inline_composite:
            return
        values = [*rewrite.values, *rewrite.other_replacements.values()]
        if defect := self._magic_dimensions.find_rewrite_defect(roots, rewrite.created, values):
            raise ReportedMatchFailure(defect)

    def _find_regression(self, model: Model, report: Report) -> str | None:
        """Covers the changes that `_check_rewrite` does not see: those of PDL rewrites, and of passes themselves."""
        before, after = report.original, report.translated
        if self._gpus and before.delegated == before.nodes and after.delegated < after.nodes:
            return "an op would need the CPU fallback that LiteRT-LM lacks"
        ops = get_nested_ops(model.module.operation) if self._magic_dimensions.numbers else []
        new_ops = [
            op
            for op in ops
            if (is_compute_op(op) or is_constant(op)) and _get_shape_key(op) not in self._importer.original_shapes
        ]
        return next(filter(None, map(self._magic_dimensions.find_defect, new_ops)), None)


def _is_cache_composite(op: ir.Operation) -> bool:
    name = get_attribute(op, "name", "") if get_op_name(op) in _COMPOSITES else ""
    return "cache" in name or name in _CACHE_READERS


def _get_shape_key(op: ir.Operation) -> Hashable:
    name = "constant" if is_constant(op) else get_op_name(op)
    return name, *(tensor.shape for tensor in (*operand_types(op), *result_types(op)))
