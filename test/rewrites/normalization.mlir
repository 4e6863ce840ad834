// RUN: tac-opt %s --tac-apply-rules='rules=fuse_normalization,center_normalization_input' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t
// RUN: tac-opt %s --tac-apply-rules=fuse_centered_normalization --mlir-print-op-generic \
// RUN:   | FileCheck %s --check-prefix=CENTERED

// CHECK-LABEL: "fuse_normalization_matches"
// CHECK: tfl.tile
// CHECK: tfl.mean
// CHECK: tfl.sub
// CHECK: tfl.rsqrt
// CHECK: tfl.slice
func.func @fuse_normalization_matches(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mul"(%x, %x) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = "tfl.mean"(%1, %0) {keep_dims = true} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %3 = "tfl.pseudo_const"() {value = dense<1.0e-5> : tensor<f32>} : () -> tensor<f32>
  %4 = "tfl.add"(%2, %3) {fused_activation_function = "NONE"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %5 = "tfl.rsqrt"(%4) : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %6 = "tfl.mul"(%x, %5) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x1xf32>) -> tensor<2x8xf32>
  return %6 : tensor<2x8xf32>
}

// CHECK-LABEL: "fuse_normalization_does_not_match"
// CHECK: "tfl.mul"
// REMARK: fuse_normalization does not match: the op does not complete a normalization
func.func @fuse_normalization_does_not_match(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.mul"(%x, %x) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}

// CHECK-LABEL: "center_normalization_input_matches"
// CHECK: dense<5.000000e-01>
// CHECK: tfl.mean
// CHECK: tfl.sub
// CHECK: tfl.mean
// CHECK: tfl.sub
// CHECK: tfl.rsqrt
func.func @center_normalization_input_matches(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mean"(%x, %0) {keep_dims = true} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %2 = "tfl.sub"(%x, %1) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x1xf32>) -> tensor<2x8xf32>
  %3 = "tfl.mul"(%2, %2) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  %4 = "tfl.mean"(%3, %0) {keep_dims = true} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %5 = "tfl.pseudo_const"() {value = dense<1.0e-5> : tensor<f32>} : () -> tensor<f32>
  %6 = "tfl.add"(%4, %5) {fused_activation_function = "NONE"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %7 = "tfl.rsqrt"(%6) : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %8 = "tfl.mul"(%2, %7) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x1xf32>) -> tensor<2x8xf32>
  return %8 : tensor<2x8xf32>
}

// CHECK-LABEL: "center_normalization_input_does_not_match"
// CHECK: "tfl.mul"
// REMARK: center_normalization_input does not match: the op does not complete a fused normalization
func.func @center_normalization_input_does_not_match(%x: tensor<2x8xf32>, %y: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.rsqrt"(%y) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %1 = "tfl.mul"(%x, %0) {fused_activation_function = "NONE"} : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  return %1 : tensor<2x8xf32>
}

// CENTERED-LABEL: "fuse_centered_normalization_matches"
// CENTERED-COUNT-3: tfl.mean
// CENTERED: tfl.rsqrt
func.func @fuse_centered_normalization_matches(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mean"(%x, %0) {keep_dims = true} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %2 = "tfl.sub"(%x, %1) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %3 = "tfl.squared_difference"(%x, %1) : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %4 = "tfl.mean"(%3, %0) {keep_dims = true} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %5 = "tfl.pseudo_const"() {value = dense<1.0e-5> : tensor<f32>} : () -> tensor<f32>
  %6 = "tfl.add"(%4, %5) {fused_activation_function = "NONE"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %7 = "tfl.rsqrt"(%6) : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %8 = "tfl.mul"(%2, %7) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  return %8 : tensor<2x4xf32>
}

// CENTERED-LABEL: "fuse_centered_normalization_does_not_match"
// CENTERED: tfl.squared_difference
func.func @fuse_centered_normalization_does_not_match(%x: tensor<2x4xf32>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mean"(%x, %0) {keep_dims = true} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %2 = "tfl.sub"(%x, %1) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %3 = "tfl.squared_difference"(%y, %1) : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %4 = "tfl.mean"(%3, %0) {keep_dims = true} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %5 = "tfl.pseudo_const"() {value = dense<1.0e-5> : tensor<f32>} : () -> tensor<f32>
  %6 = "tfl.add"(%4, %5) {fused_activation_function = "NONE"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %7 = "tfl.rsqrt"(%6) : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %8 = "tfl.mul"(%2, %7) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  return %8 : tensor<2x4xf32>
}
