// RUN: tac-opt %s --tac-apply-rules='rules=scale_normalized_expression,scale_euclidean_norm,scale_ranked_distances,scaled_sum_to_mean' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t
// RUN: tac-opt %s --tac-apply-rules='rules=scale_normalization_input' --mlir-print-op-generic \
// RUN:   | FileCheck %s --check-prefix=INPUT

// CHECK-LABEL: "scale_normalized_expression_matches"
// CHECK: tfl.reduce_max
// CHECK: tfl.div
// CHECK: tfl.rsqrt
func.func @scale_normalized_expression_matches(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mul"(%x, %x) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = "tfl.sum"(%1, %0) {keep_dims = true} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %3 = "tfl.rsqrt"(%2) : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %4 = "tfl.mul"(%x, %3) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x1xf32>) -> tensor<2x8xf32>
  return %4 : tensor<2x8xf32>
}

// CHECK-LABEL: "scale_normalized_expression_does_not_match"
// CHECK: "tfl.div"
// REMARK: scale_normalized_expression does not match: no operand is the root of a sum of squares
func.func @scale_normalized_expression_does_not_match(%x: tensor<2x8xf32>, %y: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.div"(%x, %y) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}

// CHECK-LABEL: "scale_euclidean_norm_matches"
// CHECK: tfl.reduce_max
// CHECK: tfl.div
// CHECK: tfl.sqrt
// CHECK: tfl.mul
func.func @scale_euclidean_norm_matches(%x: tensor<2x8xf32>) -> tensor<2x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mul"(%x, %x) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = "tfl.sum"(%1, %0) {keep_dims = true} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %3 = "tfl.sqrt"(%2) : (tensor<2x1xf32>) -> tensor<2x1xf32>
  return %3 : tensor<2x1xf32>
}

// CHECK-LABEL: "scale_euclidean_norm_does_not_match"
// CHECK: "tfl.pow"
// REMARK: scale_euclidean_norm does not match: the op is not a square root
func.func @scale_euclidean_norm_does_not_match(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<3.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pow"(%x, %0) : (tensor<2x8xf32>, tensor<f32>) -> tensor<2x8xf32>
  return %1 : tensor<2x8xf32>
}

// CHECK-LABEL: "scale_ranked_distances_matches"
// CHECK: tfl.reduce_min
// CHECK: tfl.div
// CHECK: tfl.mean
// CHECK: tfl.arg_min
func.func @scale_ranked_distances_matches(%x: tensor<2x8xf32>) -> tensor<1xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mul"(%x, %x) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = "tfl.sum"(%1, %0) {keep_dims = true} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %4 = "tfl.arg_min"(%2, %3) : (tensor<2x1xf32>, tensor<i32>) -> tensor<1xi32>
  return %4 : tensor<1xi32>
}

// CHECK-LABEL: "scale_ranked_distances_does_not_match"
// CHECK: "tfl.arg_min"
// REMARK: scale_ranked_distances does not match: operand 0 is not a sum of squares
func.func @scale_ranked_distances_does_not_match(%x: tensor<2x8xf32>) -> tensor<1xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.sum"(%x, %0) {keep_dims = true} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %2 = "tfl.pseudo_const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %3 = "tfl.arg_min"(%1, %2) : (tensor<2x1xf32>, tensor<i32>) -> tensor<1xi32>
  return %3 : tensor<1xi32>
}

// CHECK-LABEL: "scaled_sum_to_mean_matches"
// CHECK: tfl.mean
// CHECK-NOT: tfl.mul
func.func @scaled_sum_to_mean_matches(%x: tensor<2x8xf32>) -> tensor<2x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.sum"(%x, %0) {keep_dims = true} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %2 = "tfl.pseudo_const"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %3 = "tfl.mul"(%1, %2) {fused_activation_function = "NONE"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  return %3 : tensor<2x1xf32>
}

// CHECK-LABEL: "scaled_sum_to_mean_does_not_match"
// CHECK: "tfl.mul"
// REMARK: scaled_sum_to_mean does not match: the constant does not scale the sum down
func.func @scaled_sum_to_mean_does_not_match(%x: tensor<2x8xf32>) -> tensor<2x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.sum"(%x, %0) {keep_dims = true} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %2 = "tfl.pseudo_const"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %3 = "tfl.mul"(%1, %2) {fused_activation_function = "NONE"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  return %3 : tensor<2x1xf32>
}

// INPUT-LABEL: "scale_normalization_input_matches"
// INPUT: tfl.reduce_max
// INPUT: tfl.pow
// INPUT: tfl.mean
// INPUT: tfl.rsqrt
func.func @scale_normalization_input_matches(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mul"(%x, %x) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %2 = "tfl.mean"(%1, %0) {keep_dims = true} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %3 = "tfl.pseudo_const"() {value = dense<1.0e-5> : tensor<f32>} : () -> tensor<f32>
  %4 = "tfl.add"(%2, %3) {fused_activation_function = "NONE"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %5 = "tfl.rsqrt"(%4) : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %6 = "tfl.mul"(%x, %5) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  return %6 : tensor<2x4xf32>
}

// INPUT-LABEL: "scale_normalization_input_does_not_match"
// INPUT-NOT: tfl.reduce_max
// INPUT: tfl.rsqrt
func.func @scale_normalization_input_does_not_match(%x: tensor<2x4xf32>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mul"(%x, %x) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %2 = "tfl.mean"(%1, %0) {keep_dims = true} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %3 = "tfl.pseudo_const"() {value = dense<1.0e-5> : tensor<f32>} : () -> tensor<f32>
  %4 = "tfl.add"(%2, %3) {fused_activation_function = "NONE"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %5 = "tfl.rsqrt"(%4) : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %6 = "tfl.mul"(%y, %5) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  return %6 : tensor<2x4xf32>
}
