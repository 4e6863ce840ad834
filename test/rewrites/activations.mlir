// RUN: tac-opt %s --tac-apply-rules=rules=fuse_tanh_gelu 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @fuse_tanh_gelu_matches
// CHECK-NEXT: tfl.gelu{{.*}}approximate = true
// CHECK-NEXT: return
func.func @fuse_tanh_gelu_matches(%arg0: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<5.000000e-01> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pseudo_const"() {value = dense<3.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.pseudo_const"() {value = dense<4.471500e-02> : tensor<f32>} : () -> tensor<f32>
  %3 = "tfl.pseudo_const"() {value = dense<0.797884583> : tensor<f32>} : () -> tensor<f32>
  %4 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %5 = "tfl.mul"(%arg0, %0) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  %6 = "tfl.pow"(%arg0, %1) : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  %7 = "tfl.mul"(%6, %2) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  %8 = "tfl.add"(%arg0, %7) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  %9 = "tfl.mul"(%8, %3) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  %10 = "tfl.tanh"(%9) : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %11 = "tfl.add"(%10, %4) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  %12 = "tfl.mul"(%5, %11) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  return %12 : tensor<1x4xf32>
}

// CHECK-LABEL: @fuse_tanh_gelu_does_not_match
// CHECK-NOT: tfl.gelu
// CHECK: tfl.tanh
func.func @fuse_tanh_gelu_does_not_match(%arg0: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<5.000000e-01> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pseudo_const"() {value = dense<3.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.pseudo_const"() {value = dense<5.000000e-02> : tensor<f32>} : () -> tensor<f32>
  %3 = "tfl.pseudo_const"() {value = dense<0.797884583> : tensor<f32>} : () -> tensor<f32>
  %4 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %5 = "tfl.mul"(%arg0, %0) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  %6 = "tfl.pow"(%arg0, %1) : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  %7 = "tfl.mul"(%6, %2) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  %8 = "tfl.add"(%arg0, %7) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  %9 = "tfl.mul"(%8, %3) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  %10 = "tfl.tanh"(%9) : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %11 = "tfl.add"(%10, %4) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  %12 = "tfl.mul"(%5, %11) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  return %12 : tensor<1x4xf32>
}
