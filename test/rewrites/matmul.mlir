// RUN: tac-opt %s --tac-apply-rules=rules=flatten_fully_connected,add_computed_bias,fully_connected_to_matmul,swap_constant_left_side,flatten_batches 2> %t.remarks > %t.mlir
// RUN: cat %t.mlir %t.remarks | FileCheck %s
// RUN: tac-opt %s --tac-apply-rules="rules=transpose_adjoint_operands,squeeze_constant_matrix,matmul_with_unit_batch,flatten_bias,keep_fully_connected_rank" 2> %t.remarks | FileCheck %s --check-prefix=RANK

// CHECK-LABEL: @flatten_fully_connected_matches
// CHECK: tfl.fully_connected{{.*}}tensor<3x2xf32>
func.func @flatten_fully_connected_matches(%arg0: tensor<1x3x4xf32>) -> tensor<1x3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x3x4xf32>, tensor<2x4xf32>, none) -> tensor<1x3x2xf32>
  return %2 : tensor<1x3x2xf32>
}

// CHECK-LABEL: @flatten_fully_connected_does_not_match
// CHECK: tfl.fully_connected
func.func @flatten_fully_connected_does_not_match(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<3x4xf32>, tensor<2x4xf32>, none) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// CHECK-LABEL: @add_computed_bias_matches
// CHECK: tfl.fully_connected{{.*}}tensor<3x2xf32>
// CHECK: tfl.add{{.*}}tensor<3x2xf32>
func.func @add_computed_bias_matches(%arg0: tensor<3x4xf32>, %arg1: tensor<2xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.fully_connected"(%arg0, %0, %arg1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<3x4xf32>, tensor<2x4xf32>, tensor<2xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: @add_computed_bias_does_not_match
// CHECK: tfl.fully_connected
func.func @add_computed_bias_does_not_match(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<3x4xf32>, tensor<2x4xf32>, tensor<2xf32>) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// CHECK-LABEL: @fully_connected_to_matmul_matches
// CHECK: tfl.transpose{{.*}}tensor<4x2xf32>
// CHECK: tfl.batch_matmul{{.*}}tensor<3x2xf32>
// CHECK: tfl.add{{.*}}tensor<3x2xf32>
func.func @fully_connected_to_matmul_matches(%arg0: tensor<3x4xf32>, %arg1: tensor<2x4xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %1 = "tfl.fully_connected"(%arg0, %arg1, %0) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<3x4xf32>, tensor<2x4xf32>, tensor<2xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: @fully_connected_to_matmul_does_not_match
// CHECK: tfl.fully_connected
func.func @fully_connected_to_matmul_does_not_match(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<3x4xf32>, tensor<2x4xf32>, none) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// CHECK-LABEL: @swap_constant_left_side_matches
// CHECK: tfl.transpose{{.*}}tensor<2x4xf32>
// CHECK: tfl.batch_matmul{{.*}}tensor<2x3xf32>
// CHECK: tfl.transpose{{.*}}tensor<3x2xf32>
func.func @swap_constant_left_side_matches(%arg0: tensor<4x2xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<3x4xf32>} : () -> tensor<3x4xf32>
  %1 = "tfl.batch_matmul"(%0, %arg0) {adj_x = false, adj_y = false} : (tensor<3x4xf32>, tensor<4x2xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: @swap_constant_left_side_does_not_match
// CHECK: tfl.batch_matmul
func.func @swap_constant_left_side_does_not_match(%arg0: tensor<3x4xf32>, %arg1: tensor<4x2xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.batch_matmul"(%arg0, %arg1) {adj_x = false, adj_y = false} : (tensor<3x4xf32>, tensor<4x2xf32>) -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}

// CHECK-LABEL: @flatten_batches_matches
// CHECK: tfl.batch_matmul{{.*}}tensor<1x1x15x2xf32>
func.func @flatten_batches_matches(%arg0: tensor<5x3x4xf32>, %arg1: tensor<1x4x2xf32>) -> tensor<5x3x2xf32> {
  %0 = "tfl.batch_matmul"(%arg0, %arg1) {adj_x = false, adj_y = false} : (tensor<5x3x4xf32>, tensor<1x4x2xf32>) -> tensor<5x3x2xf32>
  return %0 : tensor<5x3x2xf32>
}

// CHECK-LABEL: @flatten_batches_does_not_match
// CHECK: tfl.batch_matmul
func.func @flatten_batches_does_not_match(%arg0: tensor<5x3x4xf32>, %arg1: tensor<5x4x2xf32>) -> tensor<5x3x2xf32> {
  %0 = "tfl.batch_matmul"(%arg0, %arg1) {adj_x = false, adj_y = false} : (tensor<5x3x4xf32>, tensor<5x4x2xf32>) -> tensor<5x3x2xf32>
  return %0 : tensor<5x3x2xf32>
}

// The remarks follow the module.
// CHECK-DAG: flatten_fully_connected does not match: operand 0 and the result are matrices already
// CHECK-DAG: add_computed_bias does not match: operand 2 (the bias) is constant or absent
// CHECK-DAG: fully_connected_to_matmul does not match: operand 1 (the weights) is constant
// CHECK-DAG: swap_constant_left_side does not match: operand 0 is not constant
// CHECK-DAG: flatten_batches does not match: both operands have batch shape [5], and rank 3 is supported

// RANK-LABEL: @transpose_adjoint_operands_matches
// RANK: tfl.transpose{{.*}}tensor<2x4x5xf32>
// RANK: tfl.batch_matmul{{.*}}adj_y = false
func.func @transpose_adjoint_operands_matches(%arg0: tensor<2x3x4xf32>, %arg1: tensor<2x5x4xf32>) -> tensor<2x3x5xf32> {
  %0 = "tfl.batch_matmul"(%arg0, %arg1) {adj_x = false, adj_y = true} : (tensor<2x3x4xf32>, tensor<2x5x4xf32>) -> tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}

// RANK-LABEL: @transpose_adjoint_operands_does_not_match
// RANK-NOT: tfl.transpose
// RANK: tfl.batch_matmul
func.func @transpose_adjoint_operands_does_not_match(%arg0: tensor<2x3x4xf32>, %arg1: tensor<2x4x5xf32>) -> tensor<2x3x5xf32> {
  %0 = "tfl.batch_matmul"(%arg0, %arg1) {adj_x = false, adj_y = false} : (tensor<2x3x4xf32>, tensor<2x4x5xf32>) -> tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}

// RANK-LABEL: @squeeze_constant_matrix_matches
// RANK: tfl.batch_matmul{{.*}}tensor<4x5xf32>
func.func @squeeze_constant_matrix_matches(%arg0: tensor<2x3x4xf32>) -> tensor<2x3x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<1x4x5xf32>} : () -> tensor<1x4x5xf32>
  %1 = "tfl.batch_matmul"(%arg0, %0) {adj_x = false, adj_y = false} : (tensor<2x3x4xf32>, tensor<1x4x5xf32>) -> tensor<2x3x5xf32>
  return %1 : tensor<2x3x5xf32>
}

// RANK-LABEL: @squeeze_constant_matrix_does_not_match
// RANK: tfl.batch_matmul{{.*}}tensor<2x4x5xf32>
func.func @squeeze_constant_matrix_does_not_match(%arg0: tensor<2x3x4xf32>) -> tensor<2x3x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4x5xf32>} : () -> tensor<2x4x5xf32>
  %1 = "tfl.batch_matmul"(%arg0, %0) {adj_x = false, adj_y = false} : (tensor<2x3x4xf32>, tensor<2x4x5xf32>) -> tensor<2x3x5xf32>
  return %1 : tensor<2x3x5xf32>
}

// RANK-LABEL: @matmul_with_unit_batch_matches
// RANK: tfl.batch_matmul{{.*}}tensor<1x2x3x5xf32>
func.func @matmul_with_unit_batch_matches(%arg0: tensor<2x3x4xf32>, %arg1: tensor<2x4x5xf32>) -> tensor<2x3x5xf32> {
  %0 = "tfl.batch_matmul"(%arg0, %arg1) {adj_x = false, adj_y = false} : (tensor<2x3x4xf32>, tensor<2x4x5xf32>) -> tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}

// RANK-LABEL: @matmul_with_unit_batch_does_not_match
// RANK: tfl.batch_matmul{{.*}}tensor<2x3x5xf32>
func.func @matmul_with_unit_batch_does_not_match(%arg0: tensor<2x3x4xf32>) -> tensor<2x3x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4x5xf32>} : () -> tensor<4x5xf32>
  %1 = "tfl.batch_matmul"(%arg0, %0) {adj_x = false, adj_y = false} : (tensor<2x3x4xf32>, tensor<4x5xf32>) -> tensor<2x3x5xf32>
  return %1 : tensor<2x3x5xf32>
}

// RANK-LABEL: @flatten_bias_matches
// RANK: tfl.fully_connected{{.*}}tensor<2xf32>)
func.func @flatten_bias_matches(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<1x1x2xf32>} : () -> tensor<1x1x2xf32>
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<3x4xf32>, tensor<2x4xf32>, tensor<1x1x2xf32>) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// RANK-LABEL: @flatten_bias_does_not_match
// RANK: tfl.fully_connected{{.*}}none)
func.func @flatten_bias_does_not_match(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<3x4xf32>, tensor<2x4xf32>, none) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// RANK-LABEL: @keep_fully_connected_rank_matches
// RANK: tfl.fully_connected{{.*}}tensor<1x3x2xf32>
// RANK: tfl.reshape
func.func @keep_fully_connected_rank_matches(%arg0: tensor<1x3x4xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<1x3x4xf32>, tensor<2x4xf32>, none) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// RANK-LABEL: @keep_fully_connected_rank_does_not_match
// RANK: tfl.fully_connected
// RANK-NOT: tfl.reshape
// RANK: return
func.func @keep_fully_connected_rank_does_not_match(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<3x4xf32>, tensor<2x4xf32>, none) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}
