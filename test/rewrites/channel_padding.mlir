// RUN: tac-opt %s --tac-apply-rules=rules=multiply_by_reciprocal,reset_padding_channels 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @multiply_by_reciprocal_matches
// CHECK: dense<2.500000e-01>
// CHECK: tfl.mul
// CHECK: tfl.sum
func.func @multiply_by_reciprocal_matches(%arg0: tensor<2x6xf32>) -> tensor<2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.pseudo_const"() {value = dense<4.0> : tensor<6xf32>} : () -> tensor<6xf32>
  %2 = "tfl.div"(%arg0, %1) {fused_activation_function = "NONE"} : (tensor<2x6xf32>, tensor<6xf32>) -> tensor<2x6xf32>
  %3 = "tfl.sum"(%2, %0) {keep_dims = false} : (tensor<2x6xf32>, tensor<1xi32>) -> tensor<2xf32>
  return %3 : tensor<2xf32>
}

// CHECK-LABEL: @multiply_by_reciprocal_does_not_match
// CHECK: tfl.div
// CHECK-NEXT: tfl.sum
func.func @multiply_by_reciprocal_does_not_match(%arg0: tensor<2x8xf32>) -> tensor<2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.pseudo_const"() {value = dense<4.0> : tensor<8xf32>} : () -> tensor<8xf32>
  %2 = "tfl.div"(%arg0, %1) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<8xf32>) -> tensor<2x8xf32>
  %3 = "tfl.sum"(%2, %0) {keep_dims = false} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2xf32>
  return %3 : tensor<2xf32>
}

// CHECK-LABEL: @reset_padding_channels_matches
// CHECK: tfl.log
// CHECK: tfl.gather
// CHECK: tfl.sum
func.func @reset_padding_channels_matches(%arg0: tensor<2x6xf32>) -> tensor<2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %2 = "tfl.log"(%arg0) : (tensor<2x6xf32>) -> tensor<2x6xf32>
  %3 = "tfl.sum"(%2, %0) {keep_dims = false} : (tensor<2x6xf32>, tensor<1xi32>) -> tensor<2xf32>
  return %3 : tensor<2xf32>
}

// CHECK-LABEL: @reset_padding_channels_does_not_match
// CHECK: tfl.exp
// CHECK-NEXT: tfl.sum
func.func @reset_padding_channels_does_not_match(%arg0: tensor<2x6xf32>) -> tensor<2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %2 = "tfl.exp"(%arg0) : (tensor<2x6xf32>) -> tensor<2x6xf32>
  %3 = "tfl.sum"(%2, %0) {keep_dims = false} : (tensor<2x6xf32>, tensor<1xi32>) -> tensor<2xf32>
  return %3 : tensor<2xf32>
}
