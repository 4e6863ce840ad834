// RUN: tac-opt %s --tac-apply-rules=rules=merge_pads,merge_concat_operands 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @merge_concat_operands_matches
// CHECK-NOT: tfl.slice
// CHECK: tfl.concatenation{{.*}}(%arg1, %arg0)
func.func @merge_concat_operands_matches(%arg0: tensor<4x2xf32>, %arg1: tensor<1x2xf32>) -> tensor<5x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.slice"(%arg0, %0, %1) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xf32>
  %3 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %4 = "tfl.pseudo_const"() {value = dense<[3, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %5 = "tfl.slice"(%arg0, %3, %4) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>
  %6 = "tfl.concatenation"(%arg1, %2, %5) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<1x2xf32>, tensor<1x2xf32>, tensor<3x2xf32>) -> tensor<5x2xf32>
  return %6 : tensor<5x2xf32>
}

// CHECK-LABEL: @merge_concat_operands_does_not_match
// CHECK-COUNT-2: tfl.slice
func.func @merge_concat_operands_does_not_match(%arg0: tensor<4x2xf32>, %arg1: tensor<1x2xf32>) -> tensor<4x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.slice"(%arg0, %0, %1) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xf32>
  %3 = "tfl.pseudo_const"() {value = dense<[2, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %4 = "tfl.pseudo_const"() {value = dense<2> : tensor<2xi32>} : () -> tensor<2xi32>
  %5 = "tfl.slice"(%arg0, %3, %4) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x2xf32>
  %6 = "tfl.concatenation"(%arg1, %2, %5) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<1x2xf32>, tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<4x2xf32>
  return %6 : tensor<4x2xf32>
}

// CHECK-LABEL: @merge_pads_matches
// CHECK: tfl.pad{{.*}}(tensor<4xf32>{{.*}}tensor<9xf32>
// CHECK-NOT: tfl.pad
func.func @merge_pads_matches(%arg0: tensor<4xf32>) -> tensor<9xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[1, 0]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %1 = "tfl.pad"(%arg0, %0) : (tensor<4xf32>, tensor<1x2xi32>) -> tensor<5xf32>
  %2 = "tfl.pseudo_const"() {value = dense<[[1, 3]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %3 = "tfl.pad"(%1, %2) : (tensor<5xf32>, tensor<1x2xi32>) -> tensor<9xf32>
  return %3 : tensor<9xf32>
}

// CHECK-LABEL: @merge_pads_does_not_match
// CHECK-COUNT-2: tfl.pad
func.func @merge_pads_does_not_match(%arg0: tensor<4xf32>, %arg1: tensor<1x2xi32>) -> tensor<10xf32> {
  %0 = "tfl.pad"(%arg0, %arg1) : (tensor<4xf32>, tensor<1x2xi32>) -> tensor<6xf32>
  %1 = "tfl.pseudo_const"() {value = dense<[[1, 3]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %2 = "tfl.pad"(%0, %1) : (tensor<6xf32>, tensor<1x2xi32>) -> tensor<10xf32>
  return %2 : tensor<10xf32>
}
