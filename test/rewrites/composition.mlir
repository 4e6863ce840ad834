// RUN: tac-opt %s --tac-apply-rules=rules=compose_copies,slices_to_split 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @slices_to_split_matches
// CHECK-NOT: tfl.slice
// CHECK: tfl.split_v
// CHECK-NOT: tfl.slice
func.func @slices_to_split_matches(%arg0: tensor<4x2xf32>) -> (tensor<3x2xf32>, tensor<1x2xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[3, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.slice"(%arg0, %0, %1) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %4 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %5 = "tfl.slice"(%arg0, %3, %4) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xf32>
  return %2, %5 : tensor<3x2xf32>, tensor<1x2xf32>
}

// CHECK-LABEL: @slices_to_split_does_not_match
// CHECK-COUNT-2: tfl.slice
func.func @slices_to_split_does_not_match(%arg0: tensor<4x2xf32>) -> (tensor<2x2xf32>, tensor<1x2xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<[2, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<2> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.slice"(%arg0, %0, %1) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x2xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %4 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %5 = "tfl.slice"(%arg0, %3, %4) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xf32>
  return %2, %5 : tensor<2x2xf32>, tensor<1x2xf32>
}

// CHECK-LABEL: @compose_copies_matches
// CHECK: dense<[2, 3, 0]>
// CHECK: tfl.gather
// CHECK-NOT: tfl.concatenation
func.func @compose_copies_matches(%arg0: tensor<4x2xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[2, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<2> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.slice"(%arg0, %0, %1) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x2xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %4 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %5 = "tfl.slice"(%arg0, %3, %4) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xf32>
  %6 = "tfl.concatenation"(%2, %5) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<2x2xf32>, tensor<1x2xf32>) -> tensor<3x2xf32>
  return %6 : tensor<3x2xf32>
}

// CHECK-LABEL: @compose_copies_does_not_match
// CHECK: tfl.slice
// CHECK: tfl.concatenation
func.func @compose_copies_does_not_match(%arg0: tensor<4x2xf32>, %arg1: tensor<1x2xf32>) -> tensor<4x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[3, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.slice"(%arg0, %0, %1) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>
  %3 = "tfl.concatenation"(%2, %arg1) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<1x2xf32>) -> tensor<4x2xf32>
  return %3 : tensor<4x2xf32>
}
