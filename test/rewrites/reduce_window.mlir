// RUN: tac-opt %s --tac-apply-rules=rules=stablehlo_reduce_window_to_tfl,expand_reduce_window,padded_average_pool_to_conv --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "stablehlo_reduce_window_to_tfl_matches"
// CHECK: tfl.pad
// CHECK: tfl.depthwise_conv_2d
func.func @stablehlo_reduce_window_to_tfl_matches(%x: tensor<1x8x8x4xf32>) -> tensor<1x4x4x4xf32> {
  %zero = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %r = "tfl_opaque.stablehlo_reduce_window"(%x, %zero) {base_dilations = array<i64: 1, 1, 1, 1>, body_subgraph = @add, padding = array<i64: 0, 0, 1, 1, 1, 1, 0, 0>, window_dilations = array<i64: 1, 1, 1, 1>, window_dimensions = array<i64: 1, 3, 3, 1>, window_strides = array<i64: 1, 2, 2, 1>} : (tensor<1x8x8x4xf32>, tensor<f32>) -> tensor<1x4x4x4xf32>
  return %r : tensor<1x4x4x4xf32>
}

// CHECK-LABEL: "stablehlo_reduce_window_to_tfl_does_not_match"
// CHECK: stablehlo_reduce_window
// REMARK-DAG: stablehlo_reduce_window_to_tfl does not match: no tfl op combines f32 elements by subtract
func.func @stablehlo_reduce_window_to_tfl_does_not_match(%x: tensor<1x8x8x4xf32>) -> tensor<1x4x4x4xf32> {
  %zero = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %r = "tfl_opaque.stablehlo_reduce_window"(%x, %zero) {base_dilations = array<i64: 1, 1, 1, 1>, body_subgraph = @subtract, padding = array<i64: 0, 0, 1, 1, 1, 1, 0, 0>, window_dilations = array<i64: 1, 1, 1, 1>, window_dimensions = array<i64: 1, 3, 3, 1>, window_strides = array<i64: 1, 2, 2, 1>} : (tensor<1x8x8x4xf32>, tensor<f32>) -> tensor<1x4x4x4xf32>
  return %r : tensor<1x4x4x4xf32>
}

// CHECK-LABEL: "expand_reduce_window_matches"
// CHECK: tfl.slice
// CHECK: tfl.slice
// CHECK: tfl.mul
func.func @expand_reduce_window_matches(%x: tensor<8xf32>) -> tensor<7xf32> {
  %one = "tfl.pseudo_const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %sizes = "tfl.pseudo_const"() {value = dense<2> : tensor<1xi64>} : () -> tensor<1xi64>
  %strides = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi64>} : () -> tensor<1xi64>
  %dilations = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi64>} : () -> tensor<1xi64>
  %r = "tfl_opaque.reduce_window"(%x, %one, %sizes, %strides, %dilations) {reduce_function = 2 : i32} : (tensor<8xf32>, tensor<f32>, tensor<1xi64>, tensor<1xi64>, tensor<1xi64>) -> tensor<7xf32>
  return %r : tensor<7xf32>
}

// CHECK-LABEL: "expand_reduce_window_does_not_match"
// CHECK: tfl_opaque.reduce_window
// REMARK-DAG: expand_reduce_window does not match: no tfl op combines f32 elements by unsupported
func.func @expand_reduce_window_does_not_match(%x: tensor<8xf32>) -> tensor<7xf32> {
  %one = "tfl.pseudo_const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %sizes = "tfl.pseudo_const"() {value = dense<2> : tensor<1xi64>} : () -> tensor<1xi64>
  %strides = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi64>} : () -> tensor<1xi64>
  %dilations = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi64>} : () -> tensor<1xi64>
  %r = "tfl_opaque.reduce_window"(%x, %one, %sizes, %strides, %dilations) {reduce_function = 0 : i32} : (tensor<8xf32>, tensor<f32>, tensor<1xi64>, tensor<1xi64>, tensor<1xi64>) -> tensor<7xf32>
  return %r : tensor<7xf32>
}

// CHECK-LABEL: "padded_average_pool_to_conv_matches"
// CHECK: tfl.pad
// CHECK: tfl.depthwise_conv_2d
func.func @padded_average_pool_to_conv_matches(%x: tensor<1x4x4x2xf32>) -> tensor<1x4x4x2xf32> {
  %edges = "tfl.pseudo_const"() {value = dense<[[0, 0], [1, 1], [1, 1], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %padded = "tfl.pad"(%x, %edges) : (tensor<1x4x4x2xf32>, tensor<4x2xi32>) -> tensor<1x6x6x2xf32>
  %r = "tfl.average_pool_2d"(%padded) {filter_height = 3 : i32, filter_width = 3 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x6x6x2xf32>) -> tensor<1x4x4x2xf32>
  return %r : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: "padded_average_pool_to_conv_does_not_match"
// CHECK: tfl.average_pool_2d
// REMARK-DAG: padded_average_pool_to_conv does not match: padding is SAME
func.func @padded_average_pool_to_conv_does_not_match(%x: tensor<1x4x4x2xf32>) -> tensor<1x6x6x2xf32> {
  %edges = "tfl.pseudo_const"() {value = dense<[[0, 0], [1, 1], [1, 1], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %padded = "tfl.pad"(%x, %edges) : (tensor<1x4x4x2xf32>, tensor<4x2xi32>) -> tensor<1x6x6x2xf32>
  %r = "tfl.average_pool_2d"(%padded) {filter_height = 3 : i32, filter_width = 3 : i32, fused_activation_function = "NONE", padding = "SAME", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x6x6x2xf32>) -> tensor<1x6x6x2xf32>
  return %r : tensor<1x6x6x2xf32>
}

func.func private @add(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
  %r = "tfl_opaque.stablehlo_add"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}

func.func private @subtract(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
  %r = "tfl_opaque.stablehlo_subtract"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}
