// RUN: tac-opt %s --tac-apply-rules='rules=hide_behind_version,hide_at_rank_5,hide_as_integers' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "hide_behind_version_matches"
// CHECK: tfl.select{{.*}}tfl.op_version = 2
func.func @hide_behind_version_matches(%x: tensor<4xi1>, %y: tensor<4xf32>, %z: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.select"(%x, %y, %z) : (tensor<4xi1>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "hide_behind_version_does_not_match"
// CHECK: "tfl.bitcast"
func.func @hide_behind_version_does_not_match(%x: tensor<4xf32>) -> tensor<4xi32> {
  %0 = "tfl.bitcast"(%x) : (tensor<4xf32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}

// CHECK-LABEL: "hide_at_rank_5_matches"
// CHECK: tfl.tanh{{.*}} -> tensor<1x1x1x1x4xf32>
// CHECK: tfl.squeeze
func.func @hide_at_rank_5_matches(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "hide_at_rank_5_does_not_match"
// CHECK: "tfl.tanh"
// REMARK: hide_at_rank_5 does not match: the op has rank 5 or more already
func.func @hide_at_rank_5_does_not_match(%x: tensor<1x1x1x1x4xf32>) -> tensor<1x1x1x1x4xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<1x1x1x1x4xf32>) -> tensor<1x1x1x1x4xf32>
  return %0 : tensor<1x1x1x1x4xf32>
}

// CHECK-LABEL: "hide_as_integers_matches"
// CHECK: tfl.bitcast
// CHECK: tfl.tile{{.*}} -> tensor<8xi32>
// CHECK: tfl.bitcast
func.func @hide_as_integers_matches(%x: tensor<4xf32>) -> tensor<8xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.tile"(%x, %0) : (tensor<4xf32>, tensor<1xi32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// CHECK-LABEL: "hide_as_integers_does_not_match"
// CHECK: "tfl.tile"
// REMARK: hide_as_integers does not match: the data is not ranked f32
func.func @hide_as_integers_does_not_match(%x: tensor<4xi32>) -> tensor<8xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.tile"(%x, %0) : (tensor<4xi32>, tensor<1xi32>) -> tensor<8xi32>
  return %1 : tensor<8xi32>
}

// CHECK-LABEL: "hide_at_rank_5_matches_update"
// CHECK: tfl.concatenation{{.*}} -> tensor<5xi32>
// CHECK: tfl.dynamic_update_slice{{.*}} -> tensor<1x1x1x2x8xf32>
func.func @hide_at_rank_5_matches_update(%x: tensor<2x8xf32>, %y: tensor<1x4xf32>, %z: tensor<2xi32>) -> tensor<2x8xf32> {
  %0 = "tfl.dynamic_update_slice"(%x, %y, %z) : (tensor<2x8xf32>, tensor<1x4xf32>, tensor<2xi32>) -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}
