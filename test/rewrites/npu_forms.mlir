// RUN: tac-opt %s --tac-apply-rules="rules=dequantize_weights,floor_division_by_truncation,fully_connected_at_rank_4 allow-approximate=true" 2> %t.remarks | FileCheck %s
// RUN: tac-opt %s --tac-apply-rules="rules=hide_at_rank_6" 2> %t.remarks | FileCheck %s --check-prefix=HIDE

// CHECK-LABEL: @floor_division_by_truncation_matches
// CHECK: tfl.div
// CHECK: tfl.less
// CHECK-NOT: tfl.floor_mod
// CHECK: return
func.func @floor_division_by_truncation_matches(%arg0: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<10> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.floor_mod"(%arg0, %0) : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  return %1 : tensor<4xi32>
}

// CHECK-LABEL: @floor_division_by_truncation_does_not_match
// CHECK: tfl.floor_mod
func.func @floor_division_by_truncation_does_not_match(%arg0: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<-10> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.floor_mod"(%arg0, %0) : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  return %1 : tensor<4xi32>
}

// CHECK-LABEL: @fully_connected_at_rank_4_matches
// CHECK: tfl.fully_connected{{.*}}tensor<1x1x3x2xf32>
func.func @fully_connected_at_rank_4_matches(%arg0: tensor<1x3x4xf32>) -> tensor<1x3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x3x4xf32>, tensor<2x4xf32>, none) -> tensor<1x3x2xf32>
  return %2 : tensor<1x3x2xf32>
}

// CHECK-LABEL: @fully_connected_at_rank_4_does_not_match
// CHECK-NOT: tfl.reshape
// CHECK: tfl.fully_connected
func.func @fully_connected_at_rank_4_does_not_match(%arg0: tensor<1x2x3x4xf32>) -> tensor<1x2x3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x2x3x4xf32>, tensor<2x4xf32>, none) -> tensor<1x2x3x2xf32>
  return %2 : tensor<1x2x3x2xf32>
}

// CHECK-LABEL: @dequantize_weights_matches
// CHECK: tfl.dequantize{{.*}}tensor<2x4xf32>
// CHECK: tfl.fully_connected
func.func @dequantize_weights_matches(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_qconst"() {qtype = tensor<2x4x!quant.uniform<i8:f32, 0.5>>, value = dense<2> : tensor<2x4xi8>} : () -> tensor<2x4x!quant.uniform<i8:f32, 0.5>>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<3x4xf32>, tensor<2x4x!quant.uniform<i8:f32, 0.5>>, none) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// CHECK-LABEL: @dequantize_weights_does_not_match
// CHECK-NOT: tfl.dequantize
// CHECK: tfl.fully_connected
func.func @dequantize_weights_does_not_match(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<3x4xf32>, tensor<2x4xf32>, none) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// HIDE-LABEL: @hide_at_rank_6_matches
// HIDE: tfl.tanh{{.*}}tensor<1x1x1x1x3x4xf32>
func.func @hide_at_rank_6_matches(%arg0: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.tanh"(%arg0) : (tensor<3x4xf32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// HIDE-LABEL: @hide_at_rank_6_does_not_match
// HIDE-NOT: tfl.reshape
// HIDE: tfl.tanh
func.func @hide_at_rank_6_does_not_match(%arg0: tensor<1x1x1x1x3x4xf32>) -> tensor<1x1x1x1x3x4xf32> {
  %0 = "tfl.tanh"(%arg0) : (tensor<1x1x1x1x3x4xf32>) -> tensor<1x1x1x1x3x4xf32>
  return %0 : tensor<1x1x1x1x3x4xf32>
}
