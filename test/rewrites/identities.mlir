// RUN: tac-opt %s --tac-apply-rules='rules=remove_neutral_operand,remove_copy,remove_constant_select,fuse_activation' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "remove_neutral_operand_matches"
// CHECK-NOT: tfl.add
// CHECK: "tfl.abs"(%arg
func.func @remove_neutral_operand_matches(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %1 = "tfl.add"(%x, %0) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %2 = "tfl.abs"(%1) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: "remove_neutral_operand_does_not_match"
// CHECK: tfl.add
// REMARK: remove_neutral_operand does not match: a later op may depend on the sign of a zero
func.func @remove_neutral_operand_does_not_match(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %1 = "tfl.add"(%x, %0) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %2 = "tfl.rsqrt"(%1) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: "remove_copy_matches"
// CHECK-NOT: tfl.tile
// CHECK: "tfl.abs"(%arg
func.func @remove_copy_matches(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.tile"(%x, %0) : (tensor<2x4xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  %2 = "tfl.abs"(%1) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: "remove_copy_does_not_match"
// CHECK: tfl.tile
// REMARK: remove_copy does not match: the result and operand 0 differ in type
func.func @remove_copy_does_not_match(%x: tensor<2x4xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.tile"(%x, %0) : (tensor<2x4xf32>, tensor<2xi32>) -> tensor<2x8xf32>
  return %1 : tensor<2x8xf32>
}

// CHECK-LABEL: "remove_constant_select_matches"
// CHECK-NOT: tfl.select
// CHECK: "tfl.abs"(%arg
func.func @remove_constant_select_matches(%x: tensor<2x4xf32>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<true> : tensor<2x4xi1>} : () -> tensor<2x4xi1>
  %1 = "tfl.select"(%0, %x, %y) : (tensor<2x4xi1>, tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %2 = "tfl.abs"(%1) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: "remove_constant_select_does_not_match"
// CHECK: tfl.select
// REMARK: remove_constant_select does not match: operand 0 is not a constant with one truth value
func.func @remove_constant_select_does_not_match(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[true, false]> : tensor<2xi1>} : () -> tensor<2xi1>
  %1 = "tfl.select"(%0, %x, %y) : (tensor<2xi1>, tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: "fuse_activation_matches"
// CHECK: "tfl.add"{{.*}}RELU6
// CHECK-NOT: tfl.relu6
func.func @fuse_activation_matches(%x: tensor<2x4xf32>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.add"(%x, %y) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %1 = "tfl.relu6"(%0) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}

// CHECK-LABEL: "fuse_activation_does_not_match"
// CHECK: tfl.relu6
// REMARK: fuse_activation does not match: operand 0 has other users
func.func @fuse_activation_does_not_match(%x: tensor<2x4xf32>, %y: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.add"(%x, %y) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %1 = "tfl.relu6"(%0) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %2 = "tfl.mul"(%0, %1) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}
