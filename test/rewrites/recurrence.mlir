// RUN: tac-opt %s --tac-apply-rules='device=XNNPACK rules=batch_projections_over_time,activate_before_split,merge_sibling_slices,reassociate_gated_updates' 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @batch_projections_over_time_matches
// CHECK: tfl.fully_connected{{.*}}tensor<1x2x3xf32>
// CHECK: tfl.split
// CHECK-NOT: tfl.fully_connected
func.func @batch_projections_over_time_matches(%arg0: tensor<1x2x4xf32>) -> (tensor<1x1x3xf32>, tensor<1x1x3xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<3x4xf32>} : () -> tensor<3x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<0> : tensor<3xi32>} : () -> tensor<3xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[1, 1, 4]> : tensor<3xi32>} : () -> tensor<3xi32>
  %3 = "tfl.pseudo_const"() {value = dense<[0, 1, 0]> : tensor<3xi32>} : () -> tensor<3xi32>
  %4 = "tfl.no_value"() {value} : () -> none
  %5 = "tfl.slice"(%arg0, %1, %2) : (tensor<1x2x4xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<1x1x4xf32>
  %6 = "tfl.slice"(%arg0, %3, %2) : (tensor<1x2x4xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<1x1x4xf32>
  %7 = "tfl.fully_connected"(%5, %0, %4) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x1x4xf32>, tensor<3x4xf32>, none) -> tensor<1x1x3xf32>
  %8 = "tfl.fully_connected"(%6, %0, %4) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x1x4xf32>, tensor<3x4xf32>, none) -> tensor<1x1x3xf32>
  return %7, %8 : tensor<1x1x3xf32>, tensor<1x1x3xf32>
}

// CHECK-LABEL: @batch_projections_over_time_does_not_match
// CHECK-COUNT-2: tfl.fully_connected
func.func @batch_projections_over_time_does_not_match(%arg0: tensor<1x2x4xf32>) -> (tensor<1x1x3xf32>, tensor<1x1x3xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<3x4xf32>} : () -> tensor<3x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<0> : tensor<3xi32>} : () -> tensor<3xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[1, 1, 4]> : tensor<3xi32>} : () -> tensor<3xi32>
  %3 = "tfl.pseudo_const"() {value = dense<[0, 1, 0]> : tensor<3xi32>} : () -> tensor<3xi32>
  %4 = "tfl.pseudo_const"() {value = dense<2.000000e+00> : tensor<3x4xf32>} : () -> tensor<3x4xf32>
  %5 = "tfl.no_value"() {value} : () -> none
  %6 = "tfl.slice"(%arg0, %1, %2) : (tensor<1x2x4xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<1x1x4xf32>
  %7 = "tfl.slice"(%arg0, %3, %2) : (tensor<1x2x4xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<1x1x4xf32>
  %8 = "tfl.fully_connected"(%6, %4, %5) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x1x4xf32>, tensor<3x4xf32>, none) -> tensor<1x1x3xf32>
  %9 = "tfl.fully_connected"(%7, %0, %5) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x1x4xf32>, tensor<3x4xf32>, none) -> tensor<1x1x3xf32>
  return %8, %9 : tensor<1x1x3xf32>, tensor<1x1x3xf32>
}

// CHECK-LABEL: @activate_before_split_matches
// CHECK: tfl.logistic
// CHECK: tfl.tanh
// CHECK: tfl.split
// CHECK-NEXT: return
func.func @activate_before_split_matches(%arg0: tensor<1x4xf32>) -> (tensor<1x2xf32>, tensor<1x2xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.split"(%0, %arg0) {num_splits = 2 : i32} : (tensor<i32>, tensor<1x4xf32>) -> (tensor<1x2xf32>, tensor<1x2xf32>)
  %2 = "tfl.logistic"(%1#0) : (tensor<1x2xf32>) -> tensor<1x2xf32>
  %3 = "tfl.tanh"(%1#1) : (tensor<1x2xf32>) -> tensor<1x2xf32>
  return %2, %3 : tensor<1x2xf32>, tensor<1x2xf32>
}

// CHECK-LABEL: @activate_before_split_does_not_match
// CHECK: tfl.split
// CHECK: tfl.logistic
// CHECK: tfl.exp
func.func @activate_before_split_does_not_match(%arg0: tensor<1x4xf32>) -> (tensor<1x2xf32>, tensor<1x2xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.split"(%0, %arg0) {num_splits = 2 : i32} : (tensor<i32>, tensor<1x4xf32>) -> (tensor<1x2xf32>, tensor<1x2xf32>)
  %2 = "tfl.logistic"(%1#0) : (tensor<1x2xf32>) -> tensor<1x2xf32>
  %3 = "tfl.exp"(%1#1) : (tensor<1x2xf32>) -> tensor<1x2xf32>
  return %2, %3 : tensor<1x2xf32>, tensor<1x2xf32>
}

// CHECK-LABEL: @merge_sibling_slices_matches
// CHECK: tfl.split
// CHECK-NOT: tfl.slice
func.func @merge_sibling_slices_matches(%arg0: tensor<1x2x4xf32>) -> (tensor<1x1x4xf32>, tensor<1x1x4xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<3xi32>} : () -> tensor<3xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[1, 1, 4]> : tensor<3xi32>} : () -> tensor<3xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[0, 1, 0]> : tensor<3xi32>} : () -> tensor<3xi32>
  %3 = "tfl.slice"(%arg0, %0, %1) : (tensor<1x2x4xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<1x1x4xf32>
  %4 = "tfl.slice"(%arg0, %2, %1) : (tensor<1x2x4xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<1x1x4xf32>
  return %3, %4 : tensor<1x1x4xf32>, tensor<1x1x4xf32>
}

// CHECK-LABEL: @merge_sibling_slices_does_not_match
// CHECK-COUNT-2: tfl.slice
func.func @merge_sibling_slices_does_not_match(%arg0: tensor<1x3x4xf32>) -> (tensor<1x1x4xf32>, tensor<1x1x4xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<3xi32>} : () -> tensor<3xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[1, 1, 4]> : tensor<3xi32>} : () -> tensor<3xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[0, 1, 0]> : tensor<3xi32>} : () -> tensor<3xi32>
  %3 = "tfl.slice"(%arg0, %0, %1) : (tensor<1x3x4xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<1x1x4xf32>
  %4 = "tfl.slice"(%arg0, %2, %1) : (tensor<1x3x4xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<1x1x4xf32>
  return %3, %4 : tensor<1x1x4xf32>, tensor<1x1x4xf32>
}

// CHECK-LABEL: @reassociate_gated_updates_matches
// CHECK-COUNT-2: tfl.sub
// CHECK: tfl.mul
// CHECK-NEXT: tfl.add
func.func @reassociate_gated_updates_matches(%arg0: tensor<1x4xf32>, %arg1: tensor<1x4xf32>, %arg2: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.tanh"(%arg0) : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %2 = "tfl.logistic"(%arg1) : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %3 = "tfl.tanh"(%arg2) : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %4 = "tfl.mul"(%2, %1) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  %5 = "tfl.sub"(%0, %2) {fused_activation_function = "NONE"} : (tensor<f32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  %6 = "tfl.mul"(%5, %3) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  %7 = "tfl.add"(%4, %6) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  return %7 : tensor<1x4xf32>
}

// CHECK-LABEL: @reassociate_gated_updates_does_not_match
// CHECK-COUNT-2: tfl.mul
func.func @reassociate_gated_updates_does_not_match(%arg0: tensor<1x4xf32>, %arg1: tensor<1x4xf32>, %arg2: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.logistic"(%arg1) : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %2 = "tfl.tanh"(%arg2) : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %3 = "tfl.mul"(%1, %arg0) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  %4 = "tfl.sub"(%0, %1) {fused_activation_function = "NONE"} : (tensor<f32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  %5 = "tfl.mul"(%4, %2) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  %6 = "tfl.add"(%3, %5) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  return %6 : tensor<1x4xf32>
}
