// RUN: tac-opt %s --tac-apply-rules=rules=rotate_channels_by_gather,merge_rotated_channels,rotate_before_split 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @rotate_channels_by_gather_matches
// CHECK: dense<[2, 3, 0, 1]>
// CHECK: tfl.gather
// CHECK: dense<[-1.000000e+00, -1.000000e+00, 1.000000e+00, 1.000000e+00]>
// CHECK-NOT: tfl.concatenation
func.func @rotate_channels_by_gather_matches(%arg0: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[3, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %3 = "tfl.slice"(%arg0, %0, %1) : (tensor<3x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>
  %4 = "tfl.neg"(%3) : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %5 = "tfl.slice"(%arg0, %2, %1) : (tensor<3x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>
  %6 = "tfl.concatenation"(%4, %5) {axis = 1 : i32, fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x4xf32>
  return %6 : tensor<3x4xf32>
}

// CHECK-LABEL: @rotate_channels_by_gather_does_not_match
// CHECK: tfl.neg
// CHECK: tfl.concatenation
func.func @rotate_channels_by_gather_does_not_match(%arg0: tensor<3x4xf32>, %arg1: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[3, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %3 = "tfl.slice"(%arg0, %0, %1) : (tensor<3x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>
  %4 = "tfl.neg"(%3) : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %5 = "tfl.slice"(%arg1, %2, %1) : (tensor<3x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>
  %6 = "tfl.concatenation"(%4, %5) {axis = 1 : i32, fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x4xf32>
  return %6 : tensor<3x4xf32>
}

// CHECK-LABEL: @merge_rotated_channels_matches
// CHECK-NOT: tfl.slice
// CHECK: tfl.gather
// CHECK: tfl.add{{.*}}tensor<3x4xf32>
func.func @merge_rotated_channels_matches(%arg0: tensor<3x4xf32>, %arg1: tensor<3x2xf32>, %arg2: tensor<3x2xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[3, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[0, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %3 = "tfl.slice"(%arg0, %0, %1) : (tensor<3x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>
  %4 = "tfl.slice"(%arg0, %2, %1) : (tensor<3x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>
  %5 = "tfl.mul"(%3, %arg1) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %6 = "tfl.mul"(%4, %arg2) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %7 = "tfl.sub"(%5, %6) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %8 = "tfl.mul"(%4, %arg1) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %9 = "tfl.mul"(%3, %arg2) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %10 = "tfl.add"(%8, %9) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %11 = "tfl.concatenation"(%7, %10) {axis = 1 : i32, fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x4xf32>
  return %11 : tensor<3x4xf32>
}

// CHECK-LABEL: @merge_rotated_channels_does_not_match
// CHECK-NOT: tfl.gather
// CHECK: tfl.concatenation
func.func @merge_rotated_channels_does_not_match(%arg0: tensor<3x4xf32>, %arg1: tensor<3x4xf32>, %arg2: tensor<3x2xf32>, %arg3: tensor<3x2xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[3, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[0, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %3 = "tfl.slice"(%arg0, %0, %1) : (tensor<3x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>
  %4 = "tfl.slice"(%arg1, %2, %1) : (tensor<3x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x2xf32>
  %5 = "tfl.mul"(%3, %arg2) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %6 = "tfl.mul"(%4, %arg3) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %7 = "tfl.sub"(%5, %6) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %8 = "tfl.mul"(%4, %arg2) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %9 = "tfl.mul"(%3, %arg3) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %10 = "tfl.add"(%8, %9) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %11 = "tfl.concatenation"(%7, %10) {axis = 1 : i32, fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x4xf32>
  return %11 : tensor<3x4xf32>
}

// CHECK-LABEL: @rotate_before_split_matches
// CHECK: tfl.mul{{.*}}tensor<4x3xf32>
// CHECK: tfl.split
// CHECK-NEXT: return
func.func @rotate_before_split_matches(%arg0: tensor<1x3xf32>, %arg1: tensor<4x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.split"(%0, %arg1) {num_splits = 2 : i32} : (tensor<i32>, tensor<4x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>)
  %2 = "tfl.mul"(%1#0, %arg0) {fused_activation_function = "NONE"} : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %3 = "tfl.mul"(%1#1, %arg0) {fused_activation_function = "NONE"} : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  return %2, %3 : tensor<2x3xf32>, tensor<2x3xf32>
}

// CHECK-LABEL: @rotate_before_split_does_not_match
// CHECK: tfl.split
// CHECK-COUNT-2: tfl.mul
func.func @rotate_before_split_does_not_match(%arg0: tensor<1x3xf32>, %arg1: tensor<4x3xf32>, %arg2: tensor<1x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.split"(%0, %arg1) {num_splits = 2 : i32} : (tensor<i32>, tensor<4x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>)
  %2 = "tfl.mul"(%1#0, %arg0) {fused_activation_function = "NONE"} : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %3 = "tfl.mul"(%1#1, %arg2) {fused_activation_function = "NONE"} : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  return %2, %3 : tensor<2x3xf32>, tensor<2x3xf32>
}
