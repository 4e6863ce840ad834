// RUN: tac-opt %s --tac-apply-rules=rules=mirror_pad_to_gather,pad_at_rank_4,pad_to_concat 2> %t.remarks > %t.mlir
// RUN: cat %t.mlir %t.remarks | FileCheck %s

// CHECK-LABEL: @mirror_pad_to_gather_matches
// CHECK: tfl.gather{{.*}}tensor<7x3xf32>
func.func @mirror_pad_to_gather_matches(%arg0: tensor<4x3xf32>) -> tensor<7x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[1, 2], [0, 0]]> : tensor<2x2xi32>} : () -> tensor<2x2xi32>
  %1 = "tfl.mirror_pad"(%arg0, %0) {mode = #tfl<mirror_pad_attr SYMMETRIC>} : (tensor<4x3xf32>, tensor<2x2xi32>) -> tensor<7x3xf32>
  return %1 : tensor<7x3xf32>
}

// CHECK-LABEL: @mirror_pad_to_gather_does_not_match
// CHECK: tfl.mirror_pad
func.func @mirror_pad_to_gather_does_not_match(%arg0: tensor<1x1x?x3xf32>) -> tensor<1x1x?x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0, 0], [0, 0], [1, 2], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %1 = "tfl.mirror_pad"(%arg0, %0) {mode = #tfl<mirror_pad_attr SYMMETRIC>} : (tensor<1x1x?x3xf32>, tensor<4x2xi32>) -> tensor<1x1x?x3xf32>
  return %1 : tensor<1x1x?x3xf32>
}

// CHECK-LABEL: @pad_at_rank_4_matches
// CHECK: tfl.pad{{.*}}tensor<1x1x7x3xf32>
func.func @pad_at_rank_4_matches(%arg0: tensor<4x3xf32>) -> tensor<7x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[1, 2], [0, 0]]> : tensor<2x2xi32>} : () -> tensor<2x2xi32>
  %1 = "tfl.pad"(%arg0, %0) : (tensor<4x3xf32>, tensor<2x2xi32>) -> tensor<7x3xf32>
  return %1 : tensor<7x3xf32>
}

// CHECK-LABEL: @pad_at_rank_4_does_not_match
// CHECK: tfl.pad
func.func @pad_at_rank_4_does_not_match(%arg0: tensor<?x3xi32>) -> tensor<?x3xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[1, 2], [0, 0]]> : tensor<2x2xi32>} : () -> tensor<2x2xi32>
  %1 = "tfl.pad"(%arg0, %0) : (tensor<?x3xi32>, tensor<2x2xi32>) -> tensor<?x3xi32>
  return %1 : tensor<?x3xi32>
}

// CHECK-LABEL: @pad_to_concat_matches
// CHECK: tfl.tile{{.*}}tensor<1x3xi32>
// CHECK: tfl.tile{{.*}}tensor<2x3xi32>
// CHECK: tfl.concatenation{{.*}}tensor<7x3xi32>
func.func @pad_to_concat_matches(%arg0: tensor<4x3xi32>) -> tensor<7x3xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[1, 2], [0, 0]]> : tensor<2x2xi32>} : () -> tensor<2x2xi32>
  %1 = "tfl.pad"(%arg0, %0) : (tensor<4x3xi32>, tensor<2x2xi32>) -> tensor<7x3xi32>
  return %1 : tensor<7x3xi32>
}

// CHECK-LABEL: @pad_to_concat_does_not_match
// CHECK: tfl.pad
func.func @pad_to_concat_does_not_match(%arg0: tensor<4x3xi32>, %arg1: tensor<2x2xi32>) -> tensor<?x?xi32> {
  %0 = "tfl.pad"(%arg0, %arg1) : (tensor<4x3xi32>, tensor<2x2xi32>) -> tensor<?x?xi32>
  return %0 : tensor<?x?xi32>
}

// The remarks follow the module.
// CHECK-DAG: mirror_pad_to_gather does not match: dimension 2 of operand 0 is dynamic
// CHECK-DAG: pad_at_rank_4 does not match: operand 0 has the integer type i32
// CHECK-DAG: pad_to_concat does not match: operand 1 (the padding) is not constant
