// RUN: tac-opt %s --tac-apply-rules=rules=pack_to_concat,unpack_to_slices,split_to_slices,split_v_to_slices,slice_at_rank_4,simplify_concat,concat_at_rank_4 2> %t.remarks > %t.mlir
// RUN: cat %t.mlir %t.remarks | FileCheck %s

// CHECK-LABEL: @pack_to_concat_matches
// CHECK: tfl.concatenation{{.*}}tensor<6x4xf32>
// CHECK: tfl.reshape{{.*}}tensor<2x3x4xf32>
func.func @pack_to_concat_matches(%arg0: tensor<3x4xf32>, %arg1: tensor<3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = "tfl.pack"(%arg0, %arg1) {axis = 0 : i32, values_count = 2 : i32} : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<2x3x4xf32>
  return %0 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @pack_to_concat_does_not_match
// CHECK: tfl.pack
func.func @pack_to_concat_does_not_match(%arg0: tensor<?x?xf32>, %arg1: tensor<?x?xf32>) -> tensor<2x?x?xf32> {
  %0 = "tfl.pack"(%arg0, %arg1) {axis = 0 : i32, values_count = 2 : i32} : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<2x?x?xf32>
  return %0 : tensor<2x?x?xf32>
}

// CHECK-LABEL: @unpack_to_slices_matches
// CHECK: tfl.slice{{.*}}tensor<1x4xf32>
// CHECK: tfl.slice{{.*}}tensor<1x4xf32>
func.func @unpack_to_slices_matches(%arg0: tensor<2x4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0:2 = "tfl.unpack"(%arg0) {axis = 0 : i32, num = 2 : i32} : (tensor<2x4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
  return %0#0, %0#1 : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @unpack_to_slices_does_not_match
// CHECK: tfl.unpack
func.func @unpack_to_slices_does_not_match(%arg0: tensor<2x?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %0:2 = "tfl.unpack"(%arg0) {axis = 0 : i32, num = 2 : i32} : (tensor<2x?xf32>) -> (tensor<?xf32>, tensor<?xf32>)
  return %0#0, %0#1 : tensor<?xf32>, tensor<?xf32>
}

// CHECK-LABEL: @split_to_slices_matches
// CHECK: tfl.slice{{.*}}tensor<3x2xf32>
// CHECK: tfl.slice{{.*}}tensor<3x2xf32>
func.func @split_to_slices_matches(%arg0: tensor<3x4xf32>) -> (tensor<3x2xf32>, tensor<3x2xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.split"(%0, %arg0) {num_splits = 2 : i32} : (tensor<i32>, tensor<3x4xf32>) -> (tensor<3x2xf32>, tensor<3x2xf32>)
  return %1#0, %1#1 : tensor<3x2xf32>, tensor<3x2xf32>
}

// CHECK-LABEL: @split_to_slices_does_not_match
// CHECK: tfl.split
func.func @split_to_slices_does_not_match(%arg0: tensor<3x?xf32>) -> (tensor<3x?xf32>, tensor<3x?xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.split"(%0, %arg0) {num_splits = 2 : i32} : (tensor<i32>, tensor<3x?xf32>) -> (tensor<3x?xf32>, tensor<3x?xf32>)
  return %1#0, %1#1 : tensor<3x?xf32>, tensor<3x?xf32>
}

// CHECK-LABEL: @split_v_to_slices_matches
// CHECK: tfl.slice{{.*}}tensor<3x1xf32>
// CHECK: tfl.slice{{.*}}tensor<3x3xf32>
func.func @split_v_to_slices_matches(%arg0: tensor<3x4xf32>) -> (tensor<3x1xf32>, tensor<3x3xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<[1, -1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %2:2 = "tfl.split_v"(%arg0, %0, %1) {num_splits = 2 : i32} : (tensor<3x4xf32>, tensor<2xi32>, tensor<i32>) -> (tensor<3x1xf32>, tensor<3x3xf32>)
  return %2#0, %2#1 : tensor<3x1xf32>, tensor<3x3xf32>
}

// CHECK-LABEL: @split_v_to_slices_does_not_match
// CHECK: tfl.split_v
func.func @split_v_to_slices_does_not_match(%arg0: tensor<3x?xf32>) -> (tensor<3x?xf32>, tensor<3x1xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<[-1, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %2:2 = "tfl.split_v"(%arg0, %0, %1) {num_splits = 2 : i32} : (tensor<3x?xf32>, tensor<2xi32>, tensor<i32>) -> (tensor<3x?xf32>, tensor<3x1xf32>)
  return %2#0, %2#1 : tensor<3x?xf32>, tensor<3x1xf32>
}

// CHECK-LABEL: @slice_at_rank_4_matches
// CHECK: tfl.slice{{.*}}tensor<1x1x1x2xf32>
func.func @slice_at_rank_4_matches(%arg0: tensor<8xf32>) -> tensor<2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1]> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[2]> : tensor<1xi32>} : () -> tensor<1xi32>
  %2 = "tfl.slice"(%arg0, %0, %1) : (tensor<8xf32>, tensor<1xi32>, tensor<1xi32>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: @slice_at_rank_4_does_not_match
// CHECK: tfl.slice
func.func @slice_at_rank_4_does_not_match(%arg0: tensor<1x1x1x8xf32>) -> tensor<1x1x1x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 0, 0, 1]> : tensor<4xi32>} : () -> tensor<4xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[1, 1, 1, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %2 = "tfl.slice"(%arg0, %0, %1) : (tensor<1x1x1x8xf32>, tensor<4xi32>, tensor<4xi32>) -> tensor<1x1x1x2xf32>
  return %2 : tensor<1x1x1x2xf32>
}

// CHECK-LABEL: @simplify_concat_matches
// CHECK: tfl.concatenation{{.*}}tensor<1x2x4x12xf32>
func.func @simplify_concat_matches(%arg0: tensor<2x2x2x2x3xf32>, %arg1: tensor<2x2x2x2x3xf32>) -> tensor<2x4x2x2x3xf32> {
  %0 = "tfl.concatenation"(%arg0, %arg1) {axis = 1 : i32, fused_activation_function = "NONE"} : (tensor<2x2x2x2x3xf32>, tensor<2x2x2x2x3xf32>) -> tensor<2x4x2x2x3xf32>
  return %0 : tensor<2x4x2x2x3xf32>
}

// CHECK-LABEL: @simplify_concat_does_not_match
// CHECK: tfl.concatenation
func.func @simplify_concat_does_not_match(%arg0: tensor<1x2x2x3xf32>, %arg1: tensor<1x2x2x3xf32>) -> tensor<2x2x2x3xf32> {
  %0 = "tfl.concatenation"(%arg0, %arg1) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<1x2x2x3xf32>, tensor<1x2x2x3xf32>) -> tensor<2x2x2x3xf32>
  return %0 : tensor<2x2x2x3xf32>
}

// CHECK-LABEL: @concat_at_rank_4_matches
// CHECK: tfl.concatenation{{.*}}tensor<1x1x4x3xf32>
func.func @concat_at_rank_4_matches(%arg0: tensor<2x3xf32>, %arg1: tensor<2x3xf32>) -> tensor<4x3xf32> {
  %0 = "tfl.concatenation"(%arg0, %arg1) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<4x3xf32>
  return %0 : tensor<4x3xf32>
}

// CHECK-LABEL: @concat_at_rank_4_does_not_match
// CHECK: tfl.concatenation
func.func @concat_at_rank_4_does_not_match(%arg0: tensor<1x2x2x3xf32>, %arg1: tensor<1x2x2x3xf32>) -> tensor<2x2x2x3xf32> {
  %0 = "tfl.concatenation"(%arg0, %arg1) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<1x2x2x3xf32>, tensor<1x2x2x3xf32>) -> tensor<2x2x2x3xf32>
  return %0 : tensor<2x2x2x3xf32>
}

// The remarks follow the module.
// CHECK-DAG: pack_to_concat does not match: operand 0 has the empty or dynamic shape [?,?]; one dimension may be unknown
// CHECK-DAG: unpack_to_slices does not match: a shape is dynamic or empty: [2,?]
// CHECK-DAG: split_to_slices does not match: dimension 1 of operand 1 is dynamic
// CHECK-DAG: split_v_to_slices does not match: sizes [-1, 1] give a result a dynamic offset
// CHECK-DAG: slice_at_rank_4 does not match: operand 0 has rank 4; expected less than 4
// CHECK-DAG: simplify_concat does not match: the result has the supported rank 4, and no operand can be dropped
// CHECK-DAG: concat_at_rank_4 does not match: the result has rank 4; expected less than 4
