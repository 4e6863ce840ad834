// RUN: tac-opt %s --tac-apply-rules=rules=gather_nd_of_rows,drop_index_correction 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @drop_index_correction_matches
// CHECK: tfl.floor_mod
// CHECK-NOT: tfl.select
func.func @drop_index_correction_matches(%arg0: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<8> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.floor_mod"(%arg0, %0) : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  %2 = "tfl.pseudo_const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %3 = "tfl.less"(%1, %2) : (tensor<4xi32>, tensor<i32>) -> tensor<4xi1>
  %4 = "tfl.pseudo_const"() {value = dense<8> : tensor<i32>} : () -> tensor<i32>
  %5 = "tfl.add"(%1, %4) {fused_activation_function = "NONE"} : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  %6 = "tfl.select_v2"(%3, %5, %1) : (tensor<4xi1>, tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %6 : tensor<4xi32>
}

// CHECK-LABEL: @drop_index_correction_does_not_match
// CHECK: tfl.select_v2
func.func @drop_index_correction_does_not_match(%arg0: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.less"(%arg0, %0) : (tensor<4xi32>, tensor<i32>) -> tensor<4xi1>
  %2 = "tfl.pseudo_const"() {value = dense<8> : tensor<i32>} : () -> tensor<i32>
  %3 = "tfl.add"(%arg0, %2) {fused_activation_function = "NONE"} : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  %4 = "tfl.select_v2"(%1, %3, %arg0) : (tensor<4xi1>, tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %4 : tensor<4xi32>
}

// CHECK-LABEL: @gather_nd_of_rows_matches
// CHECK-NOT: tfl.concatenation
// CHECK: tfl.gather{{.*}}axis = 1
func.func @gather_nd_of_rows_matches(%arg0: tensor<1x3x4xf32>, %arg1: tensor<2x1xi32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<2x1xi32>} : () -> tensor<2x1xi32>
  %1 = "tfl.concatenation"(%0, %arg1) {axis = 1 : i32, fused_activation_function = "NONE"} : (tensor<2x1xi32>, tensor<2x1xi32>) -> tensor<2x2xi32>
  %2 = "tfl.gather_nd"(%arg0, %1) : (tensor<1x3x4xf32>, tensor<2x2xi32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: @gather_nd_of_rows_does_not_match
// CHECK: tfl.gather_nd
func.func @gather_nd_of_rows_does_not_match(%arg0: tensor<2x3x4xf32>, %arg1: tensor<2x1xi32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0], [1]]> : tensor<2x1xi32>} : () -> tensor<2x1xi32>
  %1 = "tfl.concatenation"(%0, %arg1) {axis = 1 : i32, fused_activation_function = "NONE"} : (tensor<2x1xi32>, tensor<2x1xi32>) -> tensor<2x2xi32>
  %2 = "tfl.gather_nd"(%arg0, %1) : (tensor<2x3x4xf32>, tensor<2x2xi32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}
