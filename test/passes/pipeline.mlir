// RUN: tac-translate %s --output-mlir --quiet | FileCheck %s
// RUN: tac-translate %s --output-mlir --quiet --io-device=GPU | FileCheck %s --check-prefix=RESIDENT
// RUN: tac-translate %s -output-mlir -inline-subgraphs=false --quiet | FileCheck %s --check-prefix=VARIANTS
// RUN: tac-translate %s --quiet | tac-opt | FileCheck %s --check-prefix=FILE

// The model's inputs and outputs must be moved, which a small op does not offset.
// CHECK-LABEL: @main
// CHECK: tfl.tanh{{.*}}tac.device = "CPU"
// CHECK: tfl.batch_matmul{{.*}}tac.device = "GPU"
// CHECK-NOT: func.func
// RESIDENT: tfl.tanh{{.*}}tac.device = "GPU"
// VARIANTS: call @func_0_CPU_FLOAT
// VARIANTS: func.func private @func_0_GPU_FLOAT{{.*}}tac.cost
// FILE: tfl.tanh
// FILE: tfl.batch_matmul
!small = tensor<1x4xf32>
!large = tensor<1x512x512xf32>
func.func @main(%x: !small, %a: !large, %b: !large) -> (!small, !large) {
  %0 = "tfl.tanh"(%x) : (!small) -> !small
  %1 = "tfl.batch_matmul"(%a, %b) {adj_x = false, adj_y = false} : (!large, !large) -> !large
  return %0, %1 : !small, !large
}
