// RUN: tac-opt %s --tac-apply-rules=rules=merge_reshapes,to_reshape,merge_transposes,merge_reductions,compose_views,transpose_in_steps,depth_blocks_to_transpose,space_to_batch_to_transpose,batch_to_space_to_transpose 2> %t.remarks > %t.mlir
// RUN: cat %t.mlir %t.remarks | FileCheck %s

// CHECK-LABEL: @merge_reshapes_matches
// CHECK: tfl.reshape{{.*}}tensor<3x4xf32>
// CHECK-NOT: tfl.reshape
func.func @merge_reshapes_matches(%arg0: tensor<2x6xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[12]> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.reshape"(%arg0, %0) : (tensor<2x6xf32>, tensor<1xi32>) -> tensor<12xf32>
  %2 = "tfl.pseudo_const"() {value = dense<[3, 4]> : tensor<2xi32>} : () -> tensor<2xi32>
  %3 = "tfl.reshape"(%1, %2) : (tensor<12xf32>, tensor<2xi32>) -> tensor<3x4xf32>
  return %3 : tensor<3x4xf32>
}

// CHECK-LABEL: @merge_reshapes_does_not_match
// CHECK: tfl.reshape
func.func @merge_reshapes_does_not_match(%arg0: tensor<2x6xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[3, 4]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.reshape"(%arg0, %0) : (tensor<2x6xf32>, tensor<2xi32>) -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// CHECK-LABEL: @compose_views_matches
// CHECK-NOT: tfl.transpose
// CHECK: tfl.reshape{{.*}}(tensor<1x2x3x4xf32>{{.*}}tensor<1x6x4xf32>
// CHECK-NOT: tfl.transpose
func.func @compose_views_matches(%arg0: tensor<1x2x3x4xf32>) -> tensor<1x6x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 3, 1, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %1 = "tfl.transpose"(%arg0, %0) : (tensor<1x2x3x4xf32>, tensor<4xi32>) -> tensor<1x4x2x3xf32>
  %2 = "tfl.pseudo_const"() {value = dense<[1, 4, 6]> : tensor<3xi32>} : () -> tensor<3xi32>
  %3 = "tfl.reshape"(%1, %2) : (tensor<1x4x2x3xf32>, tensor<3xi32>) -> tensor<1x4x6xf32>
  %4 = "tfl.pseudo_const"() {value = dense<[0, 2, 1]> : tensor<3xi32>} : () -> tensor<3xi32>
  %5 = "tfl.transpose"(%3, %4) : (tensor<1x4x6xf32>, tensor<3xi32>) -> tensor<1x6x4xf32>
  return %5 : tensor<1x6x4xf32>
}

// CHECK-LABEL: @compose_views_does_not_match
// CHECK: tfl.transpose
// CHECK: tfl.reshape
// CHECK: tfl.transpose
func.func @compose_views_does_not_match(%arg0: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.transpose"(%arg0, %0) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<3x2xf32>
  %2 = "tfl.pseudo_const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %3 = "tfl.reshape"(%1, %2) : (tensor<3x2xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  %4 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %5 = "tfl.transpose"(%3, %4) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<3x2xf32>
  return %5 : tensor<3x2xf32>
}

// CHECK-LABEL: @merge_reductions_matches
// CHECK: dense<[0, 2]>
// CHECK: tfl.mean
// CHECK-NOT: tfl.mean
func.func @merge_reductions_matches(%arg0: tensor<2x3x4xf32>) -> tensor<1x3x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mean"(%arg0, %0) {keep_dims = true} : (tensor<2x3x4xf32>, tensor<1xi32>) -> tensor<1x3x4xf32>
  %2 = "tfl.pseudo_const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
  %3 = "tfl.mean"(%1, %2) {keep_dims = true} : (tensor<1x3x4xf32>, tensor<1xi32>) -> tensor<1x3x1xf32>
  return %3 : tensor<1x3x1xf32>
}

// CHECK-LABEL: @merge_reductions_does_not_match
// CHECK: tfl.sum
// CHECK: tfl.mean
func.func @merge_reductions_does_not_match(%arg0: tensor<2x3x4xf32>) -> tensor<1x3x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.sum"(%arg0, %0) {keep_dims = true} : (tensor<2x3x4xf32>, tensor<1xi32>) -> tensor<1x3x4xf32>
  %2 = "tfl.pseudo_const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
  %3 = "tfl.mean"(%1, %2) {keep_dims = true} : (tensor<1x3x4xf32>, tensor<1xi32>) -> tensor<1x3x1xf32>
  return %3 : tensor<1x3x1xf32>
}

// CHECK-LABEL: @to_reshape_matches
// CHECK: tfl.reshape{{.*}}tensor<?x1x4xf32>
func.func @to_reshape_matches(%arg0: tensor<?x4xf32>) -> tensor<?x1x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.expand_dims"(%arg0, %0) : (tensor<?x4xf32>, tensor<i32>) -> tensor<?x1x4xf32>
  return %1 : tensor<?x1x4xf32>
}

// CHECK-LABEL: @to_reshape_does_not_match
// CHECK: tfl.expand_dims
func.func @to_reshape_does_not_match(%arg0: tensor<?x?xf32>) -> tensor<?x1x?xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.expand_dims"(%arg0, %0) : (tensor<?x?xf32>, tensor<i32>) -> tensor<?x1x?xf32>
  return %1 : tensor<?x1x?xf32>
}

// CHECK-LABEL: @merge_transposes_matches
// CHECK: tfl.reshape{{.*}}tensor<3x1x4xf32>
func.func @merge_transposes_matches(%arg0: tensor<1x3x4xf32>) -> tensor<3x1x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 0, 2]> : tensor<3xi32>} : () -> tensor<3xi32>
  %1 = "tfl.transpose"(%arg0, %0) : (tensor<1x3x4xf32>, tensor<3xi32>) -> tensor<3x1x4xf32>
  return %1 : tensor<3x1x4xf32>
}

// CHECK-LABEL: @merge_transposes_does_not_match
// CHECK: tfl.transpose
func.func @merge_transposes_does_not_match(%arg0: tensor<3x4xf32>) -> tensor<4x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.transpose"(%arg0, %0) : (tensor<3x4xf32>, tensor<2xi32>) -> tensor<4x3xf32>
  return %1 : tensor<4x3xf32>
}

// CHECK-LABEL: @transpose_in_steps_matches
// CHECK: tfl.transpose{{.*}}tensor<1x2x30x12xf32>
func.func @transpose_in_steps_matches(%arg0: tensor<2x3x4x5x6xf32>) -> tensor<2x5x6x3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 3, 4, 1, 2]> : tensor<5xi32>} : () -> tensor<5xi32>
  %1 = "tfl.transpose"(%arg0, %0) : (tensor<2x3x4x5x6xf32>, tensor<5xi32>) -> tensor<2x5x6x3x4xf32>
  return %1 : tensor<2x5x6x3x4xf32>
}

// CHECK-LABEL: @transpose_in_steps_does_not_match
// CHECK: tfl.transpose
func.func @transpose_in_steps_does_not_match(%arg0: tensor<3x4xf32>) -> tensor<4x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.transpose"(%arg0, %0) : (tensor<3x4xf32>, tensor<2xi32>) -> tensor<4x3xf32>
  return %1 : tensor<4x3xf32>
}

// CHECK-LABEL: @depth_blocks_to_transpose_matches
// CHECK: tfl.transpose{{.*}}tensor<2x2x2x6xf32>
func.func @depth_blocks_to_transpose_matches(%arg0: tensor<1x4x4x3xf32>) -> tensor<1x2x2x12xf32> {
  %0 = "tfl.space_to_depth"(%arg0) {block_size = 2 : i32} : (tensor<1x4x4x3xf32>) -> tensor<1x2x2x12xf32>
  return %0 : tensor<1x2x2x12xf32>
}

// CHECK-LABEL: @depth_blocks_to_transpose_does_not_match
// CHECK: tfl.space_to_depth
func.func @depth_blocks_to_transpose_does_not_match(%arg0: tensor<?x4x4x3xf32>) -> tensor<?x2x2x12xf32> {
  %0 = "tfl.space_to_depth"(%arg0) {block_size = 2 : i32} : (tensor<?x4x4x3xf32>) -> tensor<?x2x2x12xf32>
  return %0 : tensor<?x2x2x12xf32>
}

// CHECK-LABEL: @space_to_batch_to_transpose_matches
// CHECK: tfl.pad{{.*}}tensor<1x4x4xf32>
// CHECK: tfl.transpose{{.*}}tensor<2x1x2x4xf32>
func.func @space_to_batch_to_transpose_matches(%arg0: tensor<1x3x4xf32>) -> tensor<2x2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[2]> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %2 = "tfl.space_to_batch_nd"(%arg0, %0, %1) : (tensor<1x3x4xf32>, tensor<1xi32>, tensor<1x2xi32>) -> tensor<2x2x4xf32>
  return %2 : tensor<2x2x4xf32>
}

// CHECK-LABEL: @space_to_batch_to_transpose_does_not_match
// CHECK: tfl.space_to_batch_nd
func.func @space_to_batch_to_transpose_does_not_match(%arg0: tensor<1x3x4xf32>, %arg1: tensor<1xi32>) -> tensor<?x?x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %1 = "tfl.space_to_batch_nd"(%arg0, %arg1, %0) : (tensor<1x3x4xf32>, tensor<1xi32>, tensor<1x2xi32>) -> tensor<?x?x4xf32>
  return %1 : tensor<?x?x4xf32>
}

// CHECK-LABEL: @batch_to_space_to_transpose_matches
// CHECK: tfl.transpose{{.*}}tensor<1x2x2x4xf32>
// CHECK: tfl.slice{{.*}}tensor<1x3x4xf32>
func.func @batch_to_space_to_transpose_matches(%arg0: tensor<2x2x4xf32>) -> tensor<1x3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[2]> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %2 = "tfl.batch_to_space_nd"(%arg0, %0, %1) : (tensor<2x2x4xf32>, tensor<1xi32>, tensor<1x2xi32>) -> tensor<1x3x4xf32>
  return %2 : tensor<1x3x4xf32>
}

// CHECK-LABEL: @batch_to_space_to_transpose_does_not_match
// CHECK: tfl.batch_to_space_nd
func.func @batch_to_space_to_transpose_does_not_match(%arg0: tensor<2x2x4xf32>, %arg1: tensor<1x2xi32>) -> tensor<1x?x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[2]> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.batch_to_space_nd"(%arg0, %0, %arg1) : (tensor<2x2x4xf32>, tensor<1xi32>, tensor<1x2xi32>) -> tensor<1x?x4xf32>
  return %1 : tensor<1x?x4xf32>
}

// The remarks follow the module.
// CHECK-DAG: merge_reshapes does not match: operand 0 has another shape, and is neither a reshape nor a constant
// CHECK-DAG: to_reshape does not match: the result has the empty or dynamic shape [?,1,?]; one dimension may be unknown
// CHECK-DAG: merge_transposes does not match: permutation [1, 0] reorders elements, and operand 0 is not a transpose
// CHECK-DAG: transpose_in_steps does not match: operand 0 has rank 2; the device supports rank 4
// CHECK-DAG: depth_blocks_to_transpose does not match: a shape is dynamic or empty: [?,4,4,3]
// CHECK-DAG: space_to_batch_to_transpose does not match: operand 1 (the block shape) is not constant
// CHECK-DAG: batch_to_space_to_transpose does not match: operand 2 (the padding or cropping) is not constant
