// RUN: tac-opt %s --tac-apply-rules=rules=flatten_attention 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @flatten_attention_matches
// CHECK-NOT: tfl.tile
// CHECK: tfl.softmax{{.*}}tensor<1x2x6x5xf32>
// CHECK-NOT: tfl.tile
func.func @flatten_attention_matches(%arg0: tensor<1x4x3x2xf32>, %arg1: tensor<1x2x2x5xf32>, %arg2: tensor<1x2x5x2xf32>) -> tensor<1x4x3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 2, 1, 10]> : tensor<4xi32>} : () -> tensor<4xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[1, 1, 2, 1]> : tensor<4xi32>} : () -> tensor<4xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[1, 4, 2, 5]> : tensor<4xi32>} : () -> tensor<4xi32>
  %3 = "tfl.pseudo_const"() {value = dense<[1, 4, 5, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %4 = "tfl.reshape"(%arg1, %0) : (tensor<1x2x2x5xf32>, tensor<4xi32>) -> tensor<1x2x1x10xf32>
  %5 = "tfl.tile"(%4, %1) : (tensor<1x2x1x10xf32>, tensor<4xi32>) -> tensor<1x2x2x10xf32>
  %6 = "tfl.reshape"(%5, %2) : (tensor<1x2x2x10xf32>, tensor<4xi32>) -> tensor<1x4x2x5xf32>
  %7 = "tfl.batch_matmul"(%arg0, %6) {adj_x = false, adj_y = false} : (tensor<1x4x3x2xf32>, tensor<1x4x2x5xf32>) -> tensor<1x4x3x5xf32>
  %8 = "tfl.softmax"(%7) {beta = 1.000000e+00 : f32} : (tensor<1x4x3x5xf32>) -> tensor<1x4x3x5xf32>
  %9 = "tfl.reshape"(%arg2, %0) : (tensor<1x2x5x2xf32>, tensor<4xi32>) -> tensor<1x2x1x10xf32>
  %10 = "tfl.tile"(%9, %1) : (tensor<1x2x1x10xf32>, tensor<4xi32>) -> tensor<1x2x2x10xf32>
  %11 = "tfl.reshape"(%10, %3) : (tensor<1x2x2x10xf32>, tensor<4xi32>) -> tensor<1x4x5x2xf32>
  %12 = "tfl.batch_matmul"(%8, %11) {adj_x = false, adj_y = false} : (tensor<1x4x3x5xf32>, tensor<1x4x5x2xf32>) -> tensor<1x4x3x2xf32>
  return %12 : tensor<1x4x3x2xf32>
}

// CHECK-LABEL: @flatten_attention_does_not_match
// CHECK-COUNT-2: tfl.tile
func.func @flatten_attention_does_not_match(%arg0: tensor<1x4x3x2xf32>, %arg1: tensor<1x2x2x5xf32>, %arg2: tensor<1x2x5x2xf32>) -> tensor<1x4x3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 2, 1, 10]> : tensor<4xi32>} : () -> tensor<4xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[1, 1, 2, 1]> : tensor<4xi32>} : () -> tensor<4xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[1, 4, 2, 5]> : tensor<4xi32>} : () -> tensor<4xi32>
  %3 = "tfl.pseudo_const"() {value = dense<5.000000e-01> : tensor<f32>} : () -> tensor<f32>
  %4 = "tfl.pseudo_const"() {value = dense<[1, 4, 5, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %5 = "tfl.reshape"(%arg1, %0) : (tensor<1x2x2x5xf32>, tensor<4xi32>) -> tensor<1x2x1x10xf32>
  %6 = "tfl.tile"(%5, %1) : (tensor<1x2x1x10xf32>, tensor<4xi32>) -> tensor<1x2x2x10xf32>
  %7 = "tfl.reshape"(%6, %2) : (tensor<1x2x2x10xf32>, tensor<4xi32>) -> tensor<1x4x2x5xf32>
  %8 = "tfl.batch_matmul"(%arg0, %7) {adj_x = false, adj_y = false} : (tensor<1x4x3x2xf32>, tensor<1x4x2x5xf32>) -> tensor<1x4x3x5xf32>
  %9 = "tfl.mul"(%8, %3) {fused_activation_function = "NONE"} : (tensor<1x4x3x5xf32>, tensor<f32>) -> tensor<1x4x3x5xf32>
  %10 = "tfl.reshape"(%arg2, %0) : (tensor<1x2x5x2xf32>, tensor<4xi32>) -> tensor<1x2x1x10xf32>
  %11 = "tfl.tile"(%10, %1) : (tensor<1x2x1x10xf32>, tensor<4xi32>) -> tensor<1x2x2x10xf32>
  %12 = "tfl.reshape"(%11, %4) : (tensor<1x2x2x10xf32>, tensor<4xi32>) -> tensor<1x4x5x2xf32>
  %13 = "tfl.batch_matmul"(%9, %12) {adj_x = false, adj_y = false} : (tensor<1x4x3x5xf32>, tensor<1x4x5x2xf32>) -> tensor<1x4x3x2xf32>
  return %13 : tensor<1x4x3x2xf32>
}
