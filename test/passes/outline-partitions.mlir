// REQUIRES: stablehlo
// RUN: tac-opt %s --load-hardware=%data/matrix_unit.py --device-specs=MXU,CPU --tac-place-ops --tac-outline-partitions | FileCheck %s
// RUN: tac-opt %s --load-hardware=%data/matrix_unit.py --device-specs=MXU,CPU --tac-place-ops --tac-export-iree-affinity --tac-export-iree-affinity | FileCheck %s --check-prefix=IREE
// RUN: not tac-opt %s --tac-outline-partitions 2>&1 | FileCheck %s --check-prefix=UNPLACED

// CHECK-LABEL: @main
// CHECK-NEXT: %[[A:.*]] = call @partition_0_MXU(%arg0, %arg1)
// CHECK-NEXT: call @partition_1_CPU(%[[A]])
// CHECK: func.func private @partition_0_MXU
// CHECK-NEXT: stablehlo.dot
// CHECK-NEXT: stablehlo.add
// XLA compiles a comparator only if the constants that it captures are defined in its function.
// CHECK: func.func private @partition_1_CPU
// CHECK-NEXT: stablehlo.constant
// CHECK-NEXT: stablehlo.sort

// Only the edges between devices have transfers, and a second run adds none.
// IREE-LABEL: @main
// IREE-NEXT: flow.tensor.transfer{{.*}}mxu
// IREE-NEXT: flow.tensor.transfer{{.*}}mxu
// IREE-NEXT: stablehlo.constant
// IREE-NEXT: stablehlo.dot
// IREE-NEXT: stablehlo.add
// IREE-NEXT: flow.tensor.transfer{{.*}}cpu
// IREE-NEXT: stablehlo.sort

// UNPLACED: run tac-place-ops before tac-outline-partitions
!m = tensor<200x200xf32>
!s = tensor<f32>
func.func @main(%x: !m, %w: !m) -> !m {
  %floor = stablehlo.constant dense<0.5> : !s
  %0 = stablehlo.dot %x, %w : (!m, !m) -> !m
  %1 = stablehlo.add %0, %x : !m
  %2 = "stablehlo.sort"(%1) ({
  ^bb0(%a: !s, %b: !s):
    %clamped = stablehlo.maximum %a, %floor : !s
    %flag = stablehlo.compare LT, %clamped, %b : (!s, !s) -> tensor<i1>
    stablehlo.return %flag : tensor<i1>
  }) {dimension = 0 : i64} : (!m) -> !m
  return %2 : !m
}
