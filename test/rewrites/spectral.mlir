// RUN: tac-opt %s --tac-apply-rules='rules=spectrum_by_matmul,complex_part_before_data_movement,expand_complex_product,complex_cast_to_real' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "spectrum_by_matmul_matches"
// CHECK-NOT: tfl.rfft2d
// CHECK: tfl.fully_connected
func.func @spectrum_by_matmul_matches(%x: tensor<1x8xf32>) -> tensor<1x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 8]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.rfft2d"(%x, %0) : (tensor<1x8xf32>, tensor<2xi32>) -> tensor<1x5xcomplex<f32>>
  %2 = "tfl.real"(%1) : (tensor<1x5xcomplex<f32>>) -> tensor<1x5xf32>
  return %2 : tensor<1x5xf32>
}

// CHECK-LABEL: "spectrum_by_matmul_does_not_match"
// CHECK: "tfl.real"
// REMARK-DAG: spectrum_by_matmul does not match: the transform is not one-dimensional
func.func @spectrum_by_matmul_does_not_match(%x: tensor<2x8xf32>) -> tensor<2x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[2, 8]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.rfft2d"(%x, %0) : (tensor<2x8xf32>, tensor<2xi32>) -> tensor<2x5xcomplex<f32>>
  %2 = "tfl.real"(%1) : (tensor<2x5xcomplex<f32>>) -> tensor<2x5xf32>
  return %2 : tensor<2x5xf32>
}

// CHECK-LABEL: "complex_part_before_data_movement_matches"
// CHECK: tfl.real
// CHECK: "tfl.transpose"{{.*}} -> tensor<3x2xf32>
func.func @complex_part_before_data_movement_matches(%z: tensor<2x3xcomplex<f32>>) -> tensor<3x2xf32> {
  %axes = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %moved = "tfl_opaque.transpose"(%z, %axes) : (tensor<2x3xcomplex<f32>>, tensor<2xi32>) -> tensor<3x2xcomplex<f32>>
  %r = "tfl.real"(%moved) : (tensor<3x2xcomplex<f32>>) -> tensor<3x2xf32>
  return %r : tensor<3x2xf32>
}

// CHECK-LABEL: "complex_part_before_data_movement_does_not_match"
// CHECK: transpose{{.*}}complex<f64>
// REMARK-DAG: complex_part_before_data_movement does not match: operand 0 has type complex<f64>
func.func @complex_part_before_data_movement_does_not_match(%z: tensor<2x3xcomplex<f64>>) -> tensor<3x2xf64> {
  %axes = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %moved = "tfl_opaque.transpose"(%z, %axes) : (tensor<2x3xcomplex<f64>>, tensor<2xi32>) -> tensor<3x2xcomplex<f64>>
  %r = "tfl.real"(%moved) : (tensor<3x2xcomplex<f64>>) -> tensor<3x2xf64>
  return %r : tensor<3x2xf64>
}

// CHECK-LABEL: "expand_complex_product_matches"
// CHECK: tfl.imag
// CHECK: tfl.sub
func.func @expand_complex_product_matches(%y: tensor<4xcomplex<f32>>, %z: tensor<4xcomplex<f32>>) -> tensor<4xf32> {
  %product = "tfl.mul"(%y, %z) {fused_activation_function = "NONE"} : (tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  %r = "tfl.real"(%product) : (tensor<4xcomplex<f32>>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: "expand_complex_product_does_not_match"
// CHECK: "tfl.mul"{{.*}}complex
// REMARK-DAG: expand_complex_product does not match: tfl.mul has a fused activation
func.func @expand_complex_product_does_not_match(%y: tensor<4xcomplex<f32>>, %z: tensor<4xcomplex<f32>>) -> tensor<4xf32> {
  %product = "tfl.mul"(%y, %z) {fused_activation_function = "RELU"} : (tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  %r = "tfl.real"(%product) : (tensor<4xcomplex<f32>>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: "complex_cast_to_real_matches"
// CHECK: tfl.real
func.func @complex_cast_to_real_matches(%z: tensor<4xcomplex<f32>>) -> tensor<4xf32> {
  %r = "tfl.cast"(%z) : (tensor<4xcomplex<f32>>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: "complex_cast_to_real_does_not_match"
// CHECK: tfl.cast
// REMARK-DAG: complex_cast_to_real does not match: the result has type i32
func.func @complex_cast_to_real_does_not_match(%z: tensor<4xcomplex<f32>>) -> tensor<4xi32> {
  %r = "tfl.cast"(%z) : (tensor<4xcomplex<f32>>) -> tensor<4xi32>
  return %r : tensor<4xi32>
}
