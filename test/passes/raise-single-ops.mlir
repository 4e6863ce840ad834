// RUN: tac-opt %s --tac-target-annotation=count-rewrites --tac-raise-target-subgraphs=granularity=op | FileCheck %s

// Rank 5 cannot exist on the GPU, so the two ops around it are rewritten, and placed, as one.
// CHECK: func.func private @func_0_GPU_FLOAT
// CHECK-NEXT: tfl.abs
// CHECK-NEXT: return
// CHECK: func.func private @func_1_GPU_FLOAT
// CHECK-NEXT: tfl.reshape
// CHECK-NEXT: tfl.reshape
// CHECK-NEXT: return
func.func @main(%x: tensor<8xf32>) -> tensor<2x4xf32> {
  %five = "tfl.pseudo_const"() {value = dense<[1, 1, 2, 2, 2]> : tensor<5xi32>} : () -> tensor<5xi32>
  %two = "tfl.pseudo_const"() {value = dense<[2, 4]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.abs"(%x) : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "tfl.reshape"(%0, %five) : (tensor<8xf32>, tensor<5xi32>) -> tensor<1x1x2x2x2xf32>
  %2 = "tfl.reshape"(%1, %two) : (tensor<1x1x2x2x2xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}
