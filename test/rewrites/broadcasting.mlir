// RUN: tac-opt %s --tac-apply-rules='rules=elementwise_at_rank_4,absorb_broadcast,equalize_ranks,widen_scalar_constant,select_v2_to_select,select_without_broadcast,broadcast_to_tile,tile_by_axis' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "elementwise_at_rank_4_matches"
// CHECK: tfl.tanh{{.*}} -> tensor<1x1x1x32xf32>
func.func @elementwise_at_rank_4_matches(%x: tensor<2x2x2x2x2xf32>) -> tensor<2x2x2x2x2xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<2x2x2x2x2xf32>) -> tensor<2x2x2x2x2xf32>
  return %0 : tensor<2x2x2x2x2xf32>
}

// CHECK-LABEL: "elementwise_at_rank_4_does_not_match"
// CHECK: "tfl.tanh"
// REMARK: elementwise_at_rank_4 does not match: the result has rank 4, within the limit of 4
func.func @elementwise_at_rank_4_does_not_match(%x: tensor<2x2x2x2xf32>) -> tensor<2x2x2x2xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<2x2x2x2xf32>) -> tensor<2x2x2x2xf32>
  return %0 : tensor<2x2x2x2xf32>
}

// CHECK-LABEL: "absorb_broadcast_matches"
// CHECK-NOT: tfl.tile
// CHECK: tfl.add{{.*}}(tensor<1x4xf32>, tensor<3x4xf32>)
func.func @absorb_broadcast_matches(%x: tensor<1x4xf32>, %y: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[3, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.tile"(%x, %0) : (tensor<1x4xf32>, tensor<2xi32>) -> tensor<3x4xf32>
  %2 = "tfl.add"(%1, %y) {fused_activation_function = "NONE"} : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  return %2 : tensor<3x4xf32>
}

// CHECK-LABEL: "absorb_broadcast_does_not_match"
// CHECK: "tfl.add"
// REMARK: absorb_broadcast does not match: no operand is a broadcasting tile beside
func.func @absorb_broadcast_does_not_match(%x: tensor<1x4xf32>, %y: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[3, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.tile"(%x, %0) : (tensor<1x4xf32>, tensor<2xi32>) -> tensor<3x4xf32>
  %2 = "tfl.add"(%1, %y) {fused_activation_function = "NONE"} : (tensor<3x4xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  return %2 : tensor<?x4xf32>
}

// CHECK-LABEL: "equalize_ranks_matches"
// CHECK: tfl.add{{.*}}(tensor<3x4xf32>, tensor<1x4xf32>)
func.func @equalize_ranks_matches(%x: tensor<3x4xf32>, %y: tensor<4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.add"(%x, %y) {fused_activation_function = "NONE"} : (tensor<3x4xf32>, tensor<4xf32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// CHECK-LABEL: "equalize_ranks_does_not_match"
// CHECK: "tfl.add"
// REMARK: equalize_ranks does not match: both operands have rank 1
func.func @equalize_ranks_does_not_match(%x: tensor<5xf32>, %y: tensor<5xf32>) -> tensor<5xf32> {
  %0 = "tfl.add"(%x, %y) {fused_activation_function = "NONE"} : (tensor<5xf32>, tensor<5xf32>) -> tensor<5xf32>
  return %0 : tensor<5xf32>
}

// CHECK-LABEL: "widen_scalar_constant_matches"
// CHECK: tfl.tile
// CHECK: tfl.add{{.*}}(tensor<4xi32>, tensor<4xi32>)
func.func @widen_scalar_constant_matches(%x: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<7> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.add"(%x, %0) {fused_activation_function = "NONE"} : (tensor<4xi32>, tensor<1xi32>) -> tensor<4xi32>
  return %1 : tensor<4xi32>
}

// CHECK-LABEL: "widen_scalar_constant_does_not_match"
// CHECK: "tfl.add"
// REMARK: widen_scalar_constant does not match: no operand is an i1 or i32 scalar constant
func.func @widen_scalar_constant_does_not_match(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<7.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %1 = "tfl.add"(%x, %0) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<1xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: "select_v2_to_select_matches"
// CHECK: tfl.tile
// CHECK: "tfl.select"
func.func @select_v2_to_select_matches(%x: tensor<4xi1>, %y: tensor<3x4xf32>, %z: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.select_v2"(%x, %y, %z) : (tensor<4xi1>, tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// CHECK-LABEL: "select_v2_to_select_does_not_match"
// CHECK: "tfl.select_v2"
// REMARK: select_v2_to_select does not match: {{.*}}dynamic
func.func @select_v2_to_select_does_not_match(%x: tensor<?xi1>, %y: tensor<?xf32>, %z: tensor<?xf32>) -> tensor<?xf32> {
  %0 = "tfl.select_v2"(%x, %y, %z) : (tensor<?xi1>, tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: "select_without_broadcast_matches"
// CHECK: tfl.select_v2{{.*}}(tensor<3x1xi1>,
func.func @select_without_broadcast_matches(%x: tensor<3xi1>, %y: tensor<3x4xf32>, %z: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.select"(%x, %y, %z) : (tensor<3xi1>, tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// CHECK-LABEL: "select_without_broadcast_does_not_match"
// CHECK: "tfl.select"
// REMARK: select_without_broadcast does not match: {{.*}}dynamic
func.func @select_without_broadcast_does_not_match(%x: tensor<?xi1>, %y: tensor<?xf32>, %z: tensor<?xf32>) -> tensor<?xf32> {
  %0 = "tfl.select"(%x, %y, %z) : (tensor<?xi1>, tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: "broadcast_to_tile_matches"
// CHECK: tfl.tile{{.*}} -> tensor<3x4xf32>
func.func @broadcast_to_tile_matches(%x: tensor<4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[3, 4]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.broadcast_to"(%x, %0) : (tensor<4xf32>, tensor<2xi32>) -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// CHECK-LABEL: "broadcast_to_tile_does_not_match"
// CHECK: "tfl.broadcast_to"
// REMARK: broadcast_to_tile does not match: {{.*}}dynamic
func.func @broadcast_to_tile_does_not_match(%x: tensor<4xf32>, %y: tensor<2xi32>) -> tensor<?x4xf32> {
  %0 = "tfl.broadcast_to"(%x, %y) : (tensor<4xf32>, tensor<2xi32>) -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// CHECK-LABEL: "tile_by_axis_matches"
// CHECK: tfl.tile{{.*}} -> tensor<1x1x3x16xf32>
func.func @tile_by_axis_matches(%x: tensor<1x2x2x2x2xf32>) -> tensor<3x2x2x2x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[3, 1, 1, 1, 1]> : tensor<5xi32>} : () -> tensor<5xi32>
  %1 = "tfl.tile"(%x, %0) : (tensor<1x2x2x2x2xf32>, tensor<5xi32>) -> tensor<3x2x2x2x2xf32>
  return %1 : tensor<3x2x2x2x2xf32>
}

// CHECK-LABEL: "tile_by_axis_does_not_match"
// CHECK: "tfl.tile"
// REMARK: tile_by_axis does not match: operand 1 is not constant
func.func @tile_by_axis_does_not_match(%x: tensor<1x2x2x2x2xf32>, %y: tensor<5xi32>) -> tensor<?x2x2x2x2xf32> {
  %0 = "tfl.tile"(%x, %y) : (tensor<1x2x2x2x2xf32>, tensor<5xi32>) -> tensor<?x2x2x2x2xf32>
  return %0 : tensor<?x2x2x2x2xf32>
}
