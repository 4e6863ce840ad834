// RUN: tac-opt %s --tac-apply-rules=rules=move_forget_gate_first 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @move_forget_gate_first_matches
// CHECK: dense<{{.}}[2.000000e+00], [1.000000e+00], [3.000000e+00], [4.000000e+00]]>
// CHECK: %[[GATES:.*]]:4 = "tfl.split"
// CHECK: tfl.mul{{.*}}%arg1, %[[GATES]]#0
func.func @move_forget_gate_first_matches(%arg0: tensor<1x1xf32>, %arg1: tensor<1x1xf32>) -> (tensor<1x1xf32>, tensor<1x1xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<[[1.000000e+00], [2.000000e+00], [3.000000e+00], [4.000000e+00]]> : tensor<4x1xf32>} : () -> tensor<4x1xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %3 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x1xf32>, tensor<4x1xf32>, none) -> tensor<1x4xf32>
  %4 = "tfl.logistic"(%3) : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %5:4 = "tfl.split"(%2, %4) {num_splits = 4 : i32} : (tensor<i32>, tensor<1x4xf32>) -> (tensor<1x1xf32>, tensor<1x1xf32>, tensor<1x1xf32>, tensor<1x1xf32>)
  %6 = "tfl.mul"(%5#1, %arg1) {fused_activation_function = "NONE"} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %7 = "tfl.mul"(%5#0, %5#2) {fused_activation_function = "NONE"} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %8 = "tfl.add"(%6, %7) {fused_activation_function = "NONE"} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %8, %5#3 : tensor<1x1xf32>, tensor<1x1xf32>
}

// CHECK-LABEL: @move_forget_gate_first_does_not_match
// CHECK: dense<{{.}}[1.000000e+00], [2.000000e+00], [3.000000e+00], [4.000000e+00]]>
func.func @move_forget_gate_first_does_not_match(%arg0: tensor<1x1xf32>, %arg1: tensor<1x1xf32>) -> (tensor<1x1xf32>, tensor<1x1xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<[[1.000000e+00], [2.000000e+00], [3.000000e+00], [4.000000e+00]]> : tensor<4x1xf32>} : () -> tensor<4x1xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %3 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x1xf32>, tensor<4x1xf32>, none) -> tensor<1x4xf32>
  %4 = "tfl.logistic"(%3) : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %5:4 = "tfl.split"(%2, %4) {num_splits = 4 : i32} : (tensor<i32>, tensor<1x4xf32>) -> (tensor<1x1xf32>, tensor<1x1xf32>, tensor<1x1xf32>, tensor<1x1xf32>)
  %6 = "tfl.mul"(%5#0, %arg1) {fused_activation_function = "NONE"} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %7 = "tfl.mul"(%5#1, %5#2) {fused_activation_function = "NONE"} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %8 = "tfl.add"(%6, %7) {fused_activation_function = "NONE"} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %8, %5#3 : tensor<1x1xf32>, tensor<1x1xf32>
}
