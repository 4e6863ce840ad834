// RUN: tac-opt %s --tac-apply-rules=rules=clamp_update_starts,compute_constant_indices,max_pool_to_maximum,power_of_magnitude,square_constant_base 2> %t.remarks > %t.mlir
// RUN: cat %t.mlir %t.remarks | FileCheck %s

// CHECK-LABEL: @clamp_update_starts_matches
// CHECK: %[[STARTS:.*]] = {{.*}}tfl.maximum{{.*}}%arg2
// CHECK: tfl.dynamic_update_slice{{.*}}%[[STARTS]]
func.func @clamp_update_starts_matches(%arg0: tensor<4x4xf32>, %arg1: tensor<4x1xf32>, %arg2: tensor<2xi32>) -> tensor<4x4xf32> {
  %0 = "tfl.dynamic_update_slice"(%arg0, %arg1, %arg2) : (tensor<4x4xf32>, tensor<4x1xf32>, tensor<2xi32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

// CHECK-LABEL: @clamp_update_starts_does_not_match
// CHECK-NOT: tfl.maximum
// CHECK: tfl.dynamic_update_slice
func.func @clamp_update_starts_does_not_match(%arg0: tensor<4x4xf32>, %arg1: tensor<4x1xf32>) -> tensor<4x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.dynamic_update_slice"(%arg0, %arg1, %0) : (tensor<4x4xf32>, tensor<4x1xf32>, tensor<2xi32>) -> tensor<4x4xf32>
  return %1 : tensor<4x4xf32>
}

// CHECK-LABEL: @max_pool_to_maximum_matches
// CHECK-COUNT-2: tfl.gather{{.*}}tensor<1x2x4x1xf32>
// CHECK-COUNT-2: tfl.gather{{.*}}-> tensor<1x2x2x1xf32>
func.func @max_pool_to_maximum_matches(%arg0: tensor<1x4x4x1xf32>) -> tensor<1x2x2x1xf32> {
  %0 = "tfl.max_pool_2d"(%arg0) {filter_height = 2 : i32, filter_width = 2 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x4x4x1xf32>) -> tensor<1x2x2x1xf32>
  return %0 : tensor<1x2x2x1xf32>
}

// CHECK-LABEL: @max_pool_to_maximum_does_not_match
// CHECK: tfl.max_pool_2d
func.func @max_pool_to_maximum_does_not_match(%arg0: tensor<?x4x4x1xf32>) -> tensor<?x2x2x1xf32> {
  %0 = "tfl.max_pool_2d"(%arg0) {filter_height = 2 : i32, filter_width = 2 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<?x4x4x1xf32>) -> tensor<?x2x2x1xf32>
  return %0 : tensor<?x2x2x1xf32>
}

// CHECK-LABEL: @power_of_magnitude_matches
// CHECK: %[[MAGNITUDE:.*]] = {{.*}}tfl.abs
// CHECK: tfl.pow{{.*}}%[[MAGNITUDE]]
// CHECK: tfl.select_v2
func.func @power_of_magnitude_matches(%arg0: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<5.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pow"(%arg0, %0) : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @power_of_magnitude_does_not_match
// CHECK: tfl.pow{{.*}}%arg0
func.func @power_of_magnitude_does_not_match(%arg0: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pow"(%arg0, %0) : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @square_constant_base_matches
// CHECK: dense<9.0
// CHECK: tfl.mul
// CHECK: tfl.pow
func.func @square_constant_base_matches(%arg0: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<3.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pow"(%0, %arg0) : (tensor<f32>, tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @square_constant_base_does_not_match
// CHECK-NOT: tfl.mul
// CHECK: tfl.pow
func.func @square_constant_base_does_not_match(%arg0: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<10.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.pow"(%0, %arg0) : (tensor<f32>, tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @compute_constant_indices_matches
// CHECK: %[[INDICES:.*]] = {{.*}}tfl.add
// CHECK: tfl.gather{{.*}}%arg0, %[[INDICES]]
func.func @compute_constant_indices_matches(%arg0: tensor<4x3xf32>) -> tensor<2x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[3, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.gather"(%arg0, %0) {axis = 0 : i32, batch_dims = 0 : i32} : (tensor<4x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @compute_constant_indices_does_not_match
// CHECK: tfl.gather{{.*}}%arg0, %arg1
func.func @compute_constant_indices_does_not_match(%arg0: tensor<4x3xf32>, %arg1: tensor<2xi32>) -> tensor<2x3xf32> {
  %0 = "tfl.gather"(%arg0, %arg1) {axis = 0 : i32, batch_dims = 0 : i32} : (tensor<4x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}
