"""LiteRT's GPU accelerator in ai-edge-litert 2.5.1: ML Drift's table, with the WebGPU back end's known defects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tac.bindings import ir
from tac.hardware.gpu_linking import find_linked_split_defect
from tac.hardware.gpu_merging import find_merged_output_defects
from tac.hardware.gpu_portability import PortableGpu
from tac.hardware.gpu_precision import find_folding_defect, find_mask_defect
from tac.hardware.gpu_releases import apply_release_overlays, find_probed_release
from tac.hardware.ml_drift import ML_DRIFT_TABLE
from tac.hardware.ml_drift_kernels import KernelGraph, get_linked_operand_index, should_commute
from tac.hardware.webgpu_defects import WEBGPU_DEFECTS
from tac.hardware.webgpu_value_defects import VALUE_DEFECTS, find_padding_defect
from tac.ir.ops import get_nested_ops, get_op_name, get_users, is_variable
from tac.ir.types import from_mlir
from tac.rewriter.limits import Precision, TargetLimits
from tac.rewriter.rule import Rule
from tac.rewrites import affine, arithmetic, channel_padding, gpu_forms, matmul, workarounds
from tac.rewrites.library import CPU_FALLBACK, GENERAL_CURES, SPLITTING
from tac.rewrites.optimizations import OPTIMIZING
from tac.target.checks import find_dynamic_result
from tac.target.cost_parameters import CostParameters
from tac.target.graph_cost import GraphCost
from tac.target.legality import Hazard
from tac.tflite.releases import RuntimeRelease

_MAX_KERNEL_INPUTS = 7
"""WebGPU guarantees 8 storage buffers for a shader, and one holds the result."""
_WORKAROUNDS = (
    workarounds.square_constant_base,
    workarounds.power_of_magnitude,
    workarounds.max_pool_to_maximum,
)
_FIRST_WORKAROUNDS = (
    workarounds.clamp_update_starts,
    channel_padding.multiply_by_reciprocal,
    channel_padding.reset_padding_channels,
    affine.separate_from_layer,
)
"""General rules match their ops too, without removing the defect."""
_OLDER_RELEASE_RULES = (
    gpu_forms.elementwise_in_one_batch,
    gpu_forms.dequantize_at_rank_4,
    gpu_forms.relu_0_to_1_to_minimum,
    matmul.transpose_adjoint_operands,
    matmul.squeeze_constant_matrix,
    gpu_forms.compute_constant_matrices,
    workarounds.compute_constant_indices,
)


class Gpu(PortableGpu):
    name = "GPU"
    description = "LiteRT's GPU accelerator (ML Drift), which keeps one partition"
    max_partitions = 1
    limits = TargetLimits(
        max_rank=4,
        max_buffer_bytes=1 << 27,  # The 128 MiB that Vulkan guarantees.
        channel_alignment=4,
        precision=Precision.FP16,
        fuses_normalization=True,
    )
    table = ML_DRIFT_TABLE.apply_overlay(WEBGPU_DEFECTS).apply_overlay(VALUE_DEFECTS)
    accepts_fp16_weights = True
    cures: Sequence[Rule] = (*_FIRST_WORKAROUNDS, *GENERAL_CURES, *_WORKAROUNDS)
    precautions = SPLITTING
    fallback_rules = CPU_FALLBACK
    partition_rules = (arithmetic.copy_shared_operand, arithmetic.copy_reduced_sum)
    optimizations = OPTIMIZING
    dispatches_per_transfer = 1
    depends_on_op_order = True
    # A mid-range phone's GPU in fp16. It computes quantized models in float too.
    cost_parameters = CostParameters(
        launch_us=8.0,
        multiply_adds_per_us=100_000,
        bytes_per_us=20_000,
        quantized_speedup=1.0,
        transfer_us=250.0,
        transfer_bytes_per_us=2_000,
    )

    def select_release(self, release: RuntimeRelease) -> None:
        probed = find_probed_release(release)
        self.table = apply_release_overlays(self.table, probed)
        if probed.number < (2, 5, 0):
            self.cures = (*self.cures, *_OLDER_RELEASE_RULES)
        if probed != release:
            nearest = "oldest" if release.is_tflite or release.number < probed.number else "nearest older"
            self.release_warning = (
                f"{release} was not probed, so {self.name} uses the table of {probed}, the {nearest} release that was"
            )

    def refusal(self, op: ir.Operation) -> str | None:
        """These defects concern every `add`, `mul` and layer. As table checks, they would disable caching."""
        return (
            super().refusal(op)
            or find_mask_defect(op, self.limits)
            or find_linked_split_defect(op)
            or find_padding_defect(op, self.limits)
            or find_folding_defect(op, self.limits)
        )

    def estimate_graph_cost(self, ops: Sequence[ir.Operation]) -> GraphCost:
        graph = KernelGraph(ops)
        count, multiply_adds = len(graph.kernels), sum(kernel.multiply_adds for kernel in graph.kernels)
        microseconds = self.cost_parameters.estimate_microseconds(count, multiply_adds, graph.count_moved_bytes())
        return GraphCost(
            count, microseconds, sum(max(len(kernel.inputs) - _MAX_KERNEL_INPUTS, 0) for kernel in graph.kernels)
        )

    def order_operands(self, op: ir.Operation) -> Sequence[ir.Value]:
        """An elementwise op runs inside the producer of one operand, if the other operand is computed earlier."""
        values = super().order_operands(op)
        return values[::-1] if get_linked_operand_index(op) == 0 else values

    def find_partition_defects(self, partition: Sequence[ir.Operation]) -> Mapping[ir.Operation, str]:
        return find_merged_output_defects(partition)

    def should_commute(self, op: ir.Operation) -> bool:
        return should_commute(op)

    def find_interface_issue(self, function: ir.Operation) -> str | None:
        signature = ir.FunctionType(ir.TypeAttr(function.attributes["function_type"]).value)
        if all(from_mlir(item).dtype != "i16" for item in (*signature.inputs, *signature.results)):
            return None
        return (
            "an input or output is int16, on which LiteRT's Python CompiledModel fails, as with the original; "
            "write array.view(np.int8) to its buffers, and read them as int8"
        )

    def graph_refusal(self, function: ir.Operation) -> str | None:
        if variables := list(filter(is_variable, get_nested_ops(function))):
            users = (get_op_name(user) for variable in variables for user in get_users(variable.result))
            return Hazard(
                "{op} stores its state in a variable tensor", "variable_tensor", op=next(users, "the function")
            )
        return find_dynamic_result(function, Hazard)
