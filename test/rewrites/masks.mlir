// RUN: tac-opt %s --tac-apply-rules='rules=clamp_infinite_mask,clamp_sum_of_masks,keep_zeros_of_mask,floor_masked_scores' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "clamp_infinite_mask_matches"
// CHECK: tfl.select_v2
// CHECK: tfl.maximum
// CHECK: tfl.add
func.func @clamp_infinite_mask_matches(%x: tensor<2x4xi1>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pseudo_const"() {value = dense<0xFF800000> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.select_v2"(%x, %0, %1) : (tensor<2x4xi1>, tensor<f32>, tensor<f32>) -> tensor<2x4xf32>
  %3 = "tfl.add"(%y, %2) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %3 : tensor<2x4xf32>
}

// CHECK-LABEL: "clamp_infinite_mask_does_not_match"
// CHECK: "tfl.add"
// REMARK: clamp_infinite_mask does not match: no operand is a computed mask of -inf
func.func @clamp_infinite_mask_does_not_match(%x: tensor<2x4xi1>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pseudo_const"() {value = dense<-100.0> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.select_v2"(%x, %0, %1) : (tensor<2x4xi1>, tensor<f32>, tensor<f32>) -> tensor<2x4xf32>
  %3 = "tfl.add"(%y, %2) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %3 : tensor<2x4xf32>
}

// CHECK-LABEL: "clamp_sum_of_masks_matches"
// CHECK: tfl.add
// CHECK: tfl.maximum
func.func @clamp_sum_of_masks_matches(%x: tensor<2x4xi1>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pseudo_const"() {value = dense<-3.0e38> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.select_v2"(%x, %0, %1) : (tensor<2x4xi1>, tensor<f32>, tensor<f32>) -> tensor<2x4xf32>
  %3 = "tfl.pseudo_const"() {value = dense<-3.0e38> : tensor<4xf32>} : () -> tensor<4xf32>
  %4 = "tfl.add"(%2, %3) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return %4 : tensor<2x4xf32>
}

// CHECK-LABEL: "clamp_sum_of_masks_does_not_match"
// CHECK: "tfl.add"
// REMARK: clamp_sum_of_masks does not match: the operands are not two masks
func.func @clamp_sum_of_masks_does_not_match(%x: tensor<2x4xi1>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pseudo_const"() {value = dense<-3.0e38> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.select_v2"(%x, %0, %1) : (tensor<2x4xi1>, tensor<f32>, tensor<f32>) -> tensor<2x4xf32>
  %3 = "tfl.add"(%y, %2) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %3 : tensor<2x4xf32>
}

// CHECK-LABEL: "keep_zeros_of_mask_matches"
// CHECK: tfl.equal
// CHECK: tfl.select_v2
func.func @keep_zeros_of_mask_matches(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<-1.0e9> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.mul"(%x, %0) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: "keep_zeros_of_mask_does_not_match"
// CHECK: "tfl.mul"
// REMARK: keep_zeros_of_mask does not match: no operand is an unguarded factor
func.func @keep_zeros_of_mask_does_not_match(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<-1.0e4> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.mul"(%x, %0) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: "floor_masked_scores_matches"
// CHECK: tfl.slice
// CHECK: tfl.greater_equal
// CHECK: tfl.select_v2
// CHECK: tfl.maximum
// CHECK: tfl.softmax
func.func @floor_masked_scores_matches(%x: tensor<2x4xi1>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pseudo_const"() {value = dense<-1.0e9> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.select_v2"(%x, %0, %1) : (tensor<2x4xi1>, tensor<f32>, tensor<f32>) -> tensor<2x4xf32>
  %3 = "tfl.add"(%y, %2) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %4 = "tfl.softmax"(%3) {beta = 1.0 : f32} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return %4 : tensor<2x4xf32>
}

// CHECK-LABEL: "floor_masked_scores_does_not_match"
// CHECK: "tfl.softmax"
// REMARK: floor_masked_scores does not match: no mask can make the start of a row
func.func @floor_masked_scores_does_not_match(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %1 = "tfl.softmax"(%0) {beta = 1.0 : f32} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}
