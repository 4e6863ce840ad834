// RUN: tac-opt %s --tac-apply-rules=rules=resolve_strided_slice,resolve_slice,slice_at_computed_start,slice_of_concat,reverse_by_axis,update_slice_to_concat,update_slice_to_select 2> %t.remarks > %t.mlir
// RUN: cat %t.mlir %t.remarks | FileCheck %s
// RUN: tac-opt %s --tac-apply-rules="rules=strided_slice_at_rank_4" 2> %t.remarks | FileCheck %s --check-prefix=RANK

// CHECK-LABEL: @resolve_strided_slice_matches
// CHECK: tfl.strided_slice{{.*}}tensor<3xf32>
// CHECK: tfl.reverse_v2{{.*}}tensor<3xf32>
func.func @resolve_strided_slice_matches(%arg0: tensor<8xf32>) -> tensor<3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[6]> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[0]> : tensor<1xi32>} : () -> tensor<1xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[-2]> : tensor<1xi32>} : () -> tensor<1xi32>
  %3 = "tfl.strided_slice"(%arg0, %0, %1, %2) {begin_mask = 0 : i32, ellipsis_mask = 0 : i32, end_mask = 0 : i32, new_axis_mask = 0 : i32, offset = false, shrink_axis_mask = 0 : i32} : (tensor<8xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<3xf32>
  return %3 : tensor<3xf32>
}

// CHECK-LABEL: @resolve_strided_slice_does_not_match
// CHECK: tfl.strided_slice
func.func @resolve_strided_slice_does_not_match(%arg0: tensor<8xf32>, %arg1: tensor<1xi32>) -> tensor<?xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0]> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[-2]> : tensor<1xi32>} : () -> tensor<1xi32>
  %2 = "tfl.strided_slice"(%arg0, %arg1, %0, %1) {begin_mask = 0 : i32, ellipsis_mask = 0 : i32, end_mask = 0 : i32, new_axis_mask = 0 : i32, offset = false, shrink_axis_mask = 0 : i32} : (tensor<8xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
  return %2 : tensor<?xf32>
}

// CHECK-LABEL: @resolve_slice_matches
// CHECK: tfl.slice{{.*}}tensor<1x4x2x6xf32>
func.func @resolve_slice_matches(%arg0: tensor<2x2x4x2x3xf32>) -> tensor<2x2x2x2x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 0, 1, 0, 0]> : tensor<5xi32>} : () -> tensor<5xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[2, 2, 2, 2, 3]> : tensor<5xi32>} : () -> tensor<5xi32>
  %2 = "tfl.slice"(%arg0, %0, %1) : (tensor<2x2x4x2x3xf32>, tensor<5xi32>, tensor<5xi32>) -> tensor<2x2x2x2x3xf32>
  return %2 : tensor<2x2x2x2x3xf32>
}

// CHECK-LABEL: @resolve_slice_does_not_match
// CHECK: tfl.slice
func.func @resolve_slice_does_not_match(%arg0: tensor<8xf32>) -> tensor<2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1]> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[2]> : tensor<1xi32>} : () -> tensor<1xi32>
  %2 = "tfl.slice"(%arg0, %0, %1) : (tensor<8xf32>, tensor<1xi32>, tensor<1xi32>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: @slice_at_computed_start_matches
// CHECK: tfl.add{{.*}}tensor<2xi32>
// CHECK: tfl.gather{{.*}}tensor<2xf32>
func.func @slice_at_computed_start_matches(%arg0: tensor<8xf32>, %arg1: tensor<1xi32>) -> tensor<2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[2]> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.slice"(%arg0, %arg1, %0) : (tensor<8xf32>, tensor<1xi32>, tensor<1xi32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: @slice_at_computed_start_does_not_match
// CHECK: tfl.slice
func.func @slice_at_computed_start_does_not_match(%arg0: tensor<8xf32>, %arg1: tensor<1xi32>) -> tensor<8xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[-1]> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.slice"(%arg0, %arg1, %0) : (tensor<8xf32>, tensor<1xi32>, tensor<1xi32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// CHECK-LABEL: @slice_of_concat_matches
// CHECK: tfl.slice{{.*}}tensor<1x4xf32>
// CHECK: tfl.concatenation{{.*}}tensor<4x4xf32>
func.func @slice_of_concat_matches(%arg0: tensor<2x4xf32>, %arg1: tensor<3x4xf32>, %arg2: tensor<5x4xf32>) -> tensor<4x4xf32> {
  %0 = "tfl.concatenation"(%arg0, %arg1, %arg2) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<3x4xf32>, tensor<5x4xf32>) -> tensor<10x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[4, 4]> : tensor<2xi32>} : () -> tensor<2xi32>
  %3 = "tfl.slice"(%0, %1, %2) : (tensor<10x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<4x4xf32>
  return %3 : tensor<4x4xf32>
}

// CHECK-LABEL: @slice_of_concat_does_not_match
// CHECK: tfl.slice
func.func @slice_of_concat_does_not_match(%arg0: tensor<2x4xf32>, %arg1: tensor<3x4xf32>) -> tensor<5x2xf32> {
  %0 = "tfl.concatenation"(%arg0, %arg1) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<3x4xf32>) -> tensor<5x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<[0, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[5, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %3 = "tfl.slice"(%0, %1, %2) : (tensor<5x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<5x2xf32>
  return %3 : tensor<5x2xf32>
}

// CHECK-LABEL: @reverse_by_axis_matches
// CHECK: tfl.reverse_v2{{.*}}tensor<1x3x5x1xf32>
func.func @reverse_by_axis_matches(%arg0: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1]> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.reverse_v2"(%arg0, %0) : (tensor<3x5xf32>, tensor<1xi32>) -> tensor<3x5xf32>
  return %1 : tensor<3x5xf32>
}

// CHECK-LABEL: @reverse_by_axis_does_not_match
// CHECK: tfl.reverse_v2
func.func @reverse_by_axis_does_not_match(%arg0: tensor<3x5xf32>, %arg1: tensor<1xi32>) -> tensor<3x5xf32> {
  %0 = "tfl.reverse_v2"(%arg0, %arg1) : (tensor<3x5xf32>, tensor<1xi32>) -> tensor<3x5xf32>
  return %0 : tensor<3x5xf32>
}

// CHECK-LABEL: @update_slice_to_concat_matches
// CHECK: tfl.slice{{.*}}tensor<3x4xf32>
// CHECK: tfl.slice{{.*}}tensor<3x4xf32>
// CHECK: tfl.concatenation{{.*}}tensor<8x4xf32>
func.func @update_slice_to_concat_matches(%arg0: tensor<8x4xf32>, %arg1: tensor<2x4xf32>) -> tensor<8x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[3, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.dynamic_update_slice"(%arg0, %arg1, %0) : (tensor<8x4xf32>, tensor<2x4xf32>, tensor<2xi32>) -> tensor<8x4xf32>
  return %1 : tensor<8x4xf32>
}

// CHECK-LABEL: @update_slice_to_concat_does_not_match
// CHECK: tfl.dynamic_update_slice
func.func @update_slice_to_concat_does_not_match(%arg0: tensor<?x4xf32>, %arg1: tensor<2x4xf32>) -> tensor<?x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[3, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.dynamic_update_slice"(%arg0, %arg1, %0) : (tensor<?x4xf32>, tensor<2x4xf32>, tensor<2xi32>) -> tensor<?x4xf32>
  return %1 : tensor<?x4xf32>
}

// CHECK-LABEL: @update_slice_to_select_matches
// CHECK: tfl.maximum{{.*}}tensor<2xi64>
// CHECK: tfl.minimum{{.*}}tensor<2xi64>
// CHECK: tfl.cast{{.*}}tensor<2xi32>
// CHECK: tfl.slice{{.*}}tensor<1xi32>
// CHECK: tfl.maximum{{.*}}tensor<1xi32>
// CHECK: tfl.minimum{{.*}}tensor<1xi32>
// CHECK: tfl.mul{{.*}}tensor<1xi32>
// CHECK: tfl.add{{.*}}tensor<8xi32>
// CHECK: tfl.maximum{{.*}}tensor<8xi32>
// CHECK: tfl.minimum{{.*}}tensor<8xi32>
// CHECK: tfl.gather{{.*}}tensor<8x4xf32>
// CHECK: tfl.equal{{.*}}tensor<8xi1>
// CHECK: tfl.select_v2{{.*}}tensor<8x4xf32>
func.func @update_slice_to_select_matches(%arg0: tensor<8x4xf32>, %arg1: tensor<2x4xf32>, %arg2: tensor<2xi64>) -> tensor<8x4xf32> {
  %0 = "tfl.dynamic_update_slice"(%arg0, %arg1, %arg2) : (tensor<8x4xf32>, tensor<2x4xf32>, tensor<2xi64>) -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}

// CHECK-LABEL: @update_slice_to_select_does_not_match
// CHECK: tfl.dynamic_update_slice
func.func @update_slice_to_select_does_not_match(%arg0: tensor<8x4xf32>, %arg1: tensor<?x4xf32>, %arg2: tensor<2xi32>) -> tensor<8x4xf32> {
  %0 = "tfl.dynamic_update_slice"(%arg0, %arg1, %arg2) : (tensor<8x4xf32>, tensor<?x4xf32>, tensor<2xi32>) -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}

// The remarks follow the module.
// CHECK-DAG: resolve_strided_slice does not match: operands 1 to 3 (the bounds) are not constant, or depend on a dynamic dimension
// CHECK-DAG: resolve_slice does not match: operand 0 has the supported rank 1, and operand 1 has type i32
// CHECK-DAG: slice_at_computed_start does not match: operand 2 is -1 on axis 0; expected 1 to 8
// CHECK-DAG: slice_of_concat does not match: an axis other than the concatenation's axis 0 is sliced
// CHECK-DAG: reverse_by_axis does not match: operand 1 (the axes) is not constant
// CHECK-DAG: update_slice_to_concat does not match: a shape is dynamic or empty: [?,4]
// CHECK-DAG: update_slice_to_select does not match: a shape is dynamic or empty: [?,4]

// RANK-LABEL: @strided_slice_at_rank_4_matches
// RANK: tfl.strided_slice{{.*}}tensor<1x1x2x4xf32>
func.func @strided_slice_at_rank_4_matches(%arg0: tensor<2x8xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[2, 7]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %3 = "tfl.strided_slice"(%arg0, %0, %1, %2) {begin_mask = 0 : i32, ellipsis_mask = 0 : i32, end_mask = 0 : i32, new_axis_mask = 0 : i32, offset = false, shrink_axis_mask = 0 : i32} : (tensor<2x8xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x4xf32>
  return %3 : tensor<2x4xf32>
}

// RANK-LABEL: @strided_slice_at_rank_4_does_not_match
// RANK-NOT: tfl.reshape
// RANK: tfl.strided_slice
func.func @strided_slice_at_rank_4_does_not_match(%arg0: tensor<1x1x2x8xf32>) -> tensor<1x1x2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<4xi32>} : () -> tensor<4xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[1, 1, 2, 7]> : tensor<4xi32>} : () -> tensor<4xi32>
  %2 = "tfl.pseudo_const"() {value = dense<[1, 1, 1, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %3 = "tfl.strided_slice"(%arg0, %0, %1, %2) {begin_mask = 0 : i32, ellipsis_mask = 0 : i32, end_mask = 0 : i32, new_axis_mask = 0 : i32, offset = false, shrink_axis_mask = 0 : i32} : (tensor<1x1x2x8xf32>, tensor<4xi32>, tensor<4xi32>, tensor<4xi32>) -> tensor<1x1x2x4xf32>
  return %3 : tensor<1x1x2x4xf32>
}
