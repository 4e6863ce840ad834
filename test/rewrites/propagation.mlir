// RUN: tac-opt %s --tac-apply-rules=rules=propagate_layout 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @propagate_layout_matches
// CHECK-NOT: tfl.transpose
// CHECK: tfl.mul{{.*}}tensor<4xf32>
// CHECK: tfl.tanh{{.*}}tensor<1x2x3x4xf32>
// CHECK-NOT: tfl.transpose
func.func @propagate_layout_matches(%arg0: tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 3, 1, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %1 = "tfl.transpose"(%arg0, %0) : (tensor<1x2x3x4xf32>, tensor<4xi32>) -> tensor<1x4x2x3xf32>
  %2 = "tfl.pseudo_const"() {value = dense<[[[0.000000e+00]], [[1.000000e+00]], [[2.000000e+00]], [[3.000000e+00]]]> : tensor<4x1x1xf32>} : () -> tensor<4x1x1xf32>
  %3 = "tfl.mul"(%1, %2) {fused_activation_function = "NONE"} : (tensor<1x4x2x3xf32>, tensor<4x1x1xf32>) -> tensor<1x4x2x3xf32>
  %4 = "tfl.tanh"(%3) : (tensor<1x4x2x3xf32>) -> tensor<1x4x2x3xf32>
  %5 = "tfl.pseudo_const"() {value = dense<[0, 2, 3, 1]> : tensor<4xi32>} : () -> tensor<4xi32>
  %6 = "tfl.transpose"(%4, %5) : (tensor<1x4x2x3xf32>, tensor<4xi32>) -> tensor<1x2x3x4xf32>
  return %6 : tensor<1x2x3x4xf32>
}

// CHECK-LABEL: @propagate_layout_does_not_match
// CHECK: tfl.transpose
// CHECK: tfl.softmax
// CHECK: tfl.transpose
func.func @propagate_layout_does_not_match(%arg0: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.transpose"(%arg0, %0) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<3x2xf32>
  %2 = "tfl.softmax"(%1) {beta = 1.000000e+00 : f32} : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %3 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %4 = "tfl.transpose"(%2, %3) : (tensor<3x2xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return %4 : tensor<2x3xf32>
}
