// RUN: tac-opt %s --tac-apply-rules=rules=stablehlo_binary_to_tfl,stablehlo_bitwise_to_arithmetic,stablehlo_pad_to_tfl --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "stablehlo_binary_to_tfl_matches"
// CHECK: tfl.mul
func.func @stablehlo_binary_to_tfl_matches(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %r = "tfl_opaque.stablehlo_multiply"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: "stablehlo_binary_to_tfl_does_not_match"
// CHECK: stablehlo_add
// REMARK-DAG: stablehlo_binary_to_tfl does not match: the op combines two scalar arguments
func.func @stablehlo_binary_to_tfl_does_not_match(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %r = "tfl_opaque.stablehlo_add"(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}

// CHECK-LABEL: "stablehlo_bitwise_to_arithmetic_matches"
// CHECK: dense<8>
// CHECK: tfl.floor_mod
func.func @stablehlo_bitwise_to_arithmetic_matches(%x: tensor<4xi32>) -> tensor<4xi32> {
  %mask = "tfl.pseudo_const"() {value = dense<7> : tensor<4xi32>} : () -> tensor<4xi32>
  %r = "tfl_opaque.stablehlo_and"(%x, %mask) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %r : tensor<4xi32>
}

// CHECK-LABEL: "stablehlo_bitwise_to_arithmetic_does_not_match"
// CHECK: stablehlo_and
// REMARK-DAG: stablehlo_bitwise_to_arithmetic does not match: a mask is not 2^n - 1
func.func @stablehlo_bitwise_to_arithmetic_does_not_match(%x: tensor<4xi32>) -> tensor<4xi32> {
  %mask = "tfl.pseudo_const"() {value = dense<5> : tensor<4xi32>} : () -> tensor<4xi32>
  %r = "tfl_opaque.stablehlo_and"(%x, %mask) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %r : tensor<4xi32>
}

// CHECK-LABEL: "stablehlo_pad_to_tfl_matches"
// CHECK: tfl.pad
// CHECK: dense<[4, 1, 4, 2, 4, 3, 4]>
// CHECK: tfl.gather
func.func @stablehlo_pad_to_tfl_matches(%x: tensor<4xf32>) -> tensor<7xf32> {
  %fill = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %r = "tfl_opaque.stablehlo_pad"(%x, %fill) {edge_padding_high = array<i64: 1>, edge_padding_low = array<i64: -1>, interior_padding = array<i64: 1>} : (tensor<4xf32>, tensor<f32>) -> tensor<7xf32>
  return %r : tensor<7xf32>
}

// CHECK-LABEL: "stablehlo_pad_to_tfl_does_not_match"
// CHECK: stablehlo_pad
// REMARK-DAG: stablehlo_pad_to_tfl does not match: axis 0 would have 0 elements
func.func @stablehlo_pad_to_tfl_does_not_match(%x: tensor<4xf32>) -> tensor<0xf32> {
  %fill = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %r = "tfl_opaque.stablehlo_pad"(%x, %fill) {edge_padding_high = array<i64: 1>, edge_padding_low = array<i64: -8>, interior_padding = array<i64: 1>} : (tensor<4xf32>, tensor<f32>) -> tensor<0xf32>
  return %r : tensor<0xf32>
}
