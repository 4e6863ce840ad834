// RUN: tac-opt %s --load-hardware=%data/small_buffer_gpu.py --tac-apply-rules='rules=split_table,split_fully_connected,split_matmul device=SMALL_BUFFER_GPU' 2> %t.remarks > %t.mlir
// RUN: cat %t.mlir %t.remarks | FileCheck %s

// CHECK-LABEL: @split_table_matches
// CHECK: tfl.minimum{{.*}}tensor<3xi32>
// CHECK: tfl.embedding_lookup{{.*}}tensor<3x4xf32>
// CHECK: tfl.sub{{.*}}tensor<3xi32>
// CHECK: tfl.maximum{{.*}}tensor<3xi32>
// CHECK: tfl.embedding_lookup{{.*}}tensor<3x4xf32>
// CHECK: tfl.greater_equal{{.*}}tensor<3xi1>
// CHECK: tfl.select_v2{{.*}}tensor<3x4xf32>
func.func @split_table_matches(%arg0: tensor<3xi32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<48x4xf32>} : () -> tensor<48x4xf32>
  %1 = "tfl.embedding_lookup"(%arg0, %0) : (tensor<3xi32>, tensor<48x4xf32>) -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// CHECK-LABEL: @split_table_does_not_match
// CHECK: tfl.embedding_lookup
func.func @split_table_does_not_match(%arg0: tensor<3xi32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<32x4xf32>} : () -> tensor<32x4xf32>
  %1 = "tfl.embedding_lookup"(%arg0, %0) : (tensor<3xi32>, tensor<32x4xf32>) -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// CHECK-LABEL: @split_fully_connected_matches
// CHECK: tfl.fully_connected{{.*}}tensor<1x24xf32>
// CHECK: tfl.fully_connected{{.*}}tensor<1x24xf32>
// CHECK: tfl.concatenation{{.*}}tensor<1x48xf32>
func.func @split_fully_connected_matches(%arg0: tensor<1x4xf32>) -> tensor<1x48xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<48x4xf32>} : () -> tensor<48x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<1x4xf32>, tensor<48x4xf32>, none) -> tensor<1x48xf32>
  return %2 : tensor<1x48xf32>
}

// CHECK-LABEL: @split_fully_connected_does_not_match
// CHECK: tfl.fully_connected
func.func @split_fully_connected_does_not_match(%arg0: tensor<1x4xf32>, %arg1: tensor<48x4xf32>) -> tensor<1x48xf32> {
  %0 = "tfl.no_value"() {value} : () -> none
  %1 = "tfl.fully_connected"(%arg0, %arg1, %0) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<1x4xf32>, tensor<48x4xf32>, none) -> tensor<1x48xf32>
  return %1 : tensor<1x48xf32>
}

// CHECK-LABEL: @split_matmul_matches
// CHECK: tfl.batch_matmul{{.*}}tensor<1x24xf32>
// CHECK: tfl.batch_matmul{{.*}}tensor<1x24xf32>
// CHECK: tfl.concatenation{{.*}}tensor<1x48xf32>
func.func @split_matmul_matches(%arg0: tensor<1x4xf32>) -> tensor<1x48xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4x48xf32>} : () -> tensor<4x48xf32>
  %1 = "tfl.batch_matmul"(%arg0, %0) {adj_x = false, adj_y = false} : (tensor<1x4xf32>, tensor<4x48xf32>) -> tensor<1x48xf32>
  return %1 : tensor<1x48xf32>
}

// CHECK-LABEL: @split_matmul_does_not_match
// CHECK: tfl.batch_matmul
func.func @split_matmul_does_not_match(%arg0: tensor<1x4xf32>) -> tensor<1x32xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4x32xf32>} : () -> tensor<4x32xf32>
  %1 = "tfl.batch_matmul"(%arg0, %0) {adj_x = false, adj_y = false} : (tensor<1x4xf32>, tensor<4x32xf32>) -> tensor<1x32xf32>
  return %1 : tensor<1x32xf32>
}

// The remarks follow the module.
// CHECK-DAG: split_table does not match: the weights fit the buffer limit of 512 bytes
// CHECK-DAG: split_fully_connected does not match: the weights are not constant
// CHECK-DAG: split_matmul does not match: the weights fit the buffer limit of 512 bytes
