// RUN: tac-opt %s --tac-apply-rules='rules=merge_casts,narrow_before_cast,reduce_range_before_cast,narrow_axes,narrow_int64,booleans_as_integers' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "merge_casts_matches"
// CHECK: tfl.cast{{.*}}(tensor<4xi8>) -> tensor<4xf32>
func.func @merge_casts_matches(%x: tensor<4xi8>) -> tensor<4xf32> {
  %0 = "tfl.cast"(%x) : (tensor<4xi8>) -> tensor<4xi32>
  %1 = "tfl.cast"(%0) : (tensor<4xi32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: "merge_casts_does_not_match"
// CHECK: "tfl.cast"
// REMARK: merge_casts does not match: casts from f32 to i64 to i32 may lose more than one cast would
func.func @merge_casts_does_not_match(%x: tensor<4xf32>) -> tensor<4xi32> {
  %0 = "tfl.cast"(%x) : (tensor<4xf32>) -> tensor<4xi64>
  %1 = "tfl.cast"(%0) : (tensor<4xi64>) -> tensor<4xi32>
  return %1 : tensor<4xi32>
}

// CHECK-LABEL: "narrow_before_cast_matches"
// CHECK: tfl.cast
// CHECK: tfl.mul{{.*}} -> tensor<4xi32>
// CHECK: tfl.add{{.*}} -> tensor<4xi32>
func.func @narrow_before_cast_matches(%x: tensor<4xi64>) -> tensor<4xi32> {
  %0 = "tfl.mul"(%x, %x) {fused_activation_function = "NONE"} : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  %1 = "tfl.add"(%0, %x) {fused_activation_function = "NONE"} : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  %2 = "tfl.cast"(%1) : (tensor<4xi64>) -> tensor<4xi32>
  return %2 : tensor<4xi32>
}

// CHECK-LABEL: "narrow_before_cast_does_not_match"
// CHECK: "tfl.cast"
// REMARK: narrow_before_cast does not match: the producer of operand 0 needs all 64 bits
func.func @narrow_before_cast_does_not_match(%x: tensor<4xi64>, %y: tensor<4xi64>) -> tensor<4xi32> {
  %0 = "tfl.maximum"(%x, %y) : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  %1 = "tfl.cast"(%0) : (tensor<4xi64>) -> tensor<4xi32>
  return %1 : tensor<4xi32>
}

// CHECK-LABEL: "reduce_range_before_cast_matches"
// CHECK: dense<256>
// CHECK: tfl.floor_mod
// CHECK: tfl.cast
func.func @reduce_range_before_cast_matches(%x: tensor<4xi32>) -> tensor<4xui8> {
  %0 = "tfl.cast"(%x) : (tensor<4xi32>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}

// CHECK-LABEL: "reduce_range_before_cast_does_not_match"
// CHECK: "tfl.cast"
// REMARK: reduce_range_before_cast does not match: the cast from i1 to ui8 cannot overflow
func.func @reduce_range_before_cast_does_not_match(%x: tensor<4xi1>) -> tensor<4xui8> {
  %0 = "tfl.cast"(%x) : (tensor<4xi1>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}

// CHECK-LABEL: "narrow_axes_matches"
// CHECK: tfl.arg_max{{.*}}(tensor<2x4xf32>, tensor<i32>)
func.func @narrow_axes_matches(%x: tensor<2x4xf32>) -> tensor<2xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i64>} : () -> tensor<i64>
  %1 = "tfl.arg_max"(%x, %0) : (tensor<2x4xf32>, tensor<i64>) -> tensor<2xi32>
  return %1 : tensor<2xi32>
}

// CHECK-LABEL: "narrow_axes_does_not_match"
// CHECK: "tfl.arg_max"
// REMARK: narrow_axes does not match: operand 1 is not an int64 constant
func.func @narrow_axes_does_not_match(%x: tensor<2x4xf32>) -> tensor<2xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.arg_max"(%x, %0) : (tensor<2x4xf32>, tensor<i32>) -> tensor<2xi32>
  return %1 : tensor<2xi32>
}

// CHECK-LABEL: "narrow_int64_matches"
// CHECK: tfl.mul{{.*}} -> tensor<4xi32>
// CHECK: tfl.cast{{.*}} -> tensor<4xi64>
func.func @narrow_int64_matches(%x: tensor<4xi8>) -> tensor<4xi64> {
  %0 = "tfl.cast"(%x) : (tensor<4xi8>) -> tensor<4xi64>
  %1 = "tfl.mul"(%0, %0) {fused_activation_function = "NONE"} : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  return %1 : tensor<4xi64>
}

// CHECK-LABEL: "narrow_int64_does_not_match"
// CHECK: "tfl.mul"
// REMARK: narrow_int64 does not match: an int64 result may not fit int32
func.func @narrow_int64_does_not_match(%x: tensor<4xi32>) -> tensor<4xi64> {
  %0 = "tfl.cast"(%x) : (tensor<4xi32>) -> tensor<4xi64>
  %1 = "tfl.mul"(%0, %0) {fused_activation_function = "NONE"} : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  return %1 : tensor<4xi64>
}

// CHECK-LABEL: "booleans_as_integers_matches"
// CHECK: tfl.tile{{.*}} -> tensor<8xi32>
// CHECK: tfl.cast{{.*}} -> tensor<8xi1>
func.func @booleans_as_integers_matches(%x: tensor<4xi1>) -> tensor<8xi1> {
  %0 = "tfl.pseudo_const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.tile"(%x, %0) : (tensor<4xi1>, tensor<1xi32>) -> tensor<8xi1>
  return %1 : tensor<8xi1>
}

// CHECK-LABEL: "booleans_as_integers_does_not_match"
// CHECK: "tfl.tile"
// REMARK: booleans_as_integers does not match: the data operands are f32, not i1
func.func @booleans_as_integers_does_not_match(%x: tensor<4xf32>) -> tensor<8xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.tile"(%x, %0) : (tensor<4xf32>, tensor<1xi32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}
