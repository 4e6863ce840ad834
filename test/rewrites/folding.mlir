// RUN: tac-opt %s --tac-apply-rules='rules=densify_weights,scale_weights_separately,fold_indices,fold_constants,fold_static_shape,fold_empty_result,fix_computed_shape,infer_shape,lower_version' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

!per_axis = tensor<2x2x!quant.uniform<i8:f32:0, {0.5, 0.25}>>
#sparsity = #tfl.sparsity_parameter<traversal_order = [0, 1], block_map = [], dim_metadata = <format = DENSE, dense_size = 2, segments = [], indices = []>, <format = SPARSE_CSR, dense_size = 0, segments = [0, 1, 2], indices = [0, 1]>>

// CHECK-LABEL: "densify_weights_matches"
// CHECK: [1.000000e+00, 0.000000e+00], [0.000000e+00, 2.000000e+00]
// CHECK-NOT: tfl.densify
func.func @densify_weights_matches(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = "tfl.pseudo_sparse_const"() {compressed_data = dense<[1.0, 2.0]> : tensor<2xf32>, s_param = #sparsity, value = dense<0.0> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %1 = "tfl.densify"(%0) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %2 = "tfl.maximum"(%x, %1) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %2 : tensor<2x2xf32>
}

// CHECK-LABEL: "densify_weights_does_not_match"
// CHECK: "tfl.batch_matmul"
// REMARK: densify_weights does not match: no operand is a sparse constant
func.func @densify_weights_does_not_match(%x: tensor<2x2xf32>, %y: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = "tfl.batch_matmul"(%x, %y) {adj_x = false, adj_y = false} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}

// CHECK-LABEL: "scale_weights_separately_matches"
// CHECK: tfl.dequantize
// CHECK: [6.400000e+01], [3.200000e+01]
// CHECK: tfl.mul
func.func @scale_weights_separately_matches() -> tensor<2x2xf32> {
  %0 = "tfl.pseudo_qconst"() {qtype = !per_axis, value = dense<3> : tensor<2x2xi8>} : () -> !per_axis
  %1 = "tfl.dequantize"(%0) : (!per_axis) -> tensor<2x2xf32>
  return %1 : tensor<2x2xf32>
}

// CHECK-LABEL: "scale_weights_separately_does_not_match"
// CHECK: "tfl.dequantize"
// REMARK: scale_weights_separately does not match: operand 0 is not a per-axis constant with one zero point
func.func @scale_weights_separately_does_not_match(%x: !per_axis) -> tensor<2x2xf32> {
  %0 = "tfl.dequantize"(%x) : (!per_axis) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}

// CHECK-LABEL: "fold_indices_matches"
// CHECK: dense<9>
// CHECK-NOT: tfl.mul
func.func @fold_indices_matches(%x: tensor<2xi32>) -> tensor<2xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<3> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.mul"(%0, %0) {fused_activation_function = "NONE"} : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  %2 = "tfl.maximum"(%x, %1) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  return %2 : tensor<2xi32>
}

// CHECK-LABEL: "fold_indices_does_not_match"
// CHECK: "tfl.mul"
// REMARK: fold_indices does not match: a result is not i32 or i64
func.func @fold_indices_does_not_match(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "tfl.mul"(%x, %x) {fused_activation_function = "NONE"} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: "fold_constants_matches"
// CHECK: dense<3.0
// CHECK-NOT: tfl.abs
func.func @fold_constants_matches(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<-3.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %1 = "tfl.abs"(%0) : (tensor<2xf32>) -> tensor<2xf32>
  %2 = "tfl.maximum"(%x, %1) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: "fold_constants_does_not_match"
// CHECK: "tfl.tile"
// REMARK: fold_constants does not match: the model would grow too much
func.func @fold_constants_does_not_match() -> tensor<1000000xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1000000> : tensor<1xi32>} : () -> tensor<1xi32>
  %2 = "tfl.tile"(%0, %1) : (tensor<1xf32>, tensor<1xi32>) -> tensor<1000000xf32>
  return %2 : tensor<1000000xf32>
}

// CHECK-LABEL: "fold_static_shape_matches"
// CHECK: dense<[2, 3]>
// CHECK-NOT: tfl.shape
func.func @fold_static_shape_matches(%x: tensor<2x3xf32>, %y: tensor<2xi32>) -> tensor<2xi32> {
  %0 = "tfl.shape"(%x) : (tensor<2x3xf32>) -> tensor<2xi32>
  %1 = "tfl.maximum"(%y, %0) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  return %1 : tensor<2xi32>
}

// CHECK-LABEL: "fold_static_shape_does_not_match"
// CHECK: "tfl.shape"
// REMARK: fold_static_shape does not match: operand 0 has a dynamic shape
func.func @fold_static_shape_does_not_match(%x: tensor<?x3xf32>) -> tensor<2xi32> {
  %0 = "tfl.shape"(%x) : (tensor<?x3xf32>) -> tensor<2xi32>
  return %0 : tensor<2xi32>
}

// CHECK-LABEL: "fold_empty_result_matches"
// CHECK: tfl.pseudo_const
// CHECK-NOT: tfl.tanh
func.func @fold_empty_result_matches(%x: tensor<0xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<0xf32>) -> tensor<0xf32>
  %1 = "tfl.concatenation"(%0, %y) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<0xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: "fold_empty_result_does_not_match"
// CHECK: "tfl.tanh"
// REMARK: fold_empty_result does not match: a result has elements
func.func @fold_empty_result_does_not_match(%x: tensor<1xf32>) -> tensor<1xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<1xf32>) -> tensor<1xf32>
  return %0 : tensor<1xf32>
}

// CHECK-LABEL: "fix_computed_shape_matches"
// CHECK: dense<[-1, 4]>
// CHECK: tfl.reshape
func.func @fix_computed_shape_matches(%x: tensor<?x2x2xf32>, %y: tensor<2xi32>) -> tensor<?x4xf32> {
  %0 = "tfl.reshape"(%x, %y) : (tensor<?x2x2xf32>, tensor<2xi32>) -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// CHECK-LABEL: "fix_computed_shape_does_not_match"
// CHECK: "tfl.reshape"
// REMARK: fix_computed_shape does not match: the result shape (-1, -1) is unranked, empty or has several dynamic dimensions
func.func @fix_computed_shape_does_not_match(%x: tensor<?x2x2xf32>, %y: tensor<2xi32>) -> tensor<?x?xf32> {
  %0 = "tfl.reshape"(%x, %y) : (tensor<?x2x2xf32>, tensor<2xi32>) -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}

// CHECK-LABEL: "infer_shape_matches"
// CHECK: tfl.tanh{{.*}} -> tensor<4xf32>
func.func @infer_shape_matches(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<4xf32>) -> tensor<?xf32>
  %1 = "tfl.abs"(%0) : (tensor<?xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: "infer_shape_does_not_match"
// CHECK: "tfl.tanh"
// REMARK: infer_shape does not match: a result is returned, so its type is fixed
func.func @infer_shape_does_not_match(%x: tensor<4xf32>) -> tensor<?xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<4xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: "lower_version_matches"
// CHECK-NOT: op_version
// CHECK: tfl.tanh
// CHECK-NOT: op_version
func.func @lower_version_matches(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.tanh"(%x) {tfl.op_version = 3 : i32} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "lower_version_does_not_match"
// CHECK: "tfl.tanh"
// REMARK: lower_version does not match: the op needs version 1
func.func @lower_version_does_not_match(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.tanh"(%x) {tfl.op_version = 1 : i32} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
