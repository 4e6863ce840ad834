// RUN: tac-opt %s --tac-apply-rules='rules=gelu_to_logistic,unfuse_activation,add_n_to_adds,slope_to_arithmetic,integer_power_to_mul,constant_to_the_right,copy_repeated_operand,copy_shared_operand,copy_reduced_sum,not_equal_to_equal,square_to_mul,squared_difference_to_mul,sub_to_add' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "unfuse_activation_matches"
// CHECK: tfl.add{{.*}}"NONE"
// CHECK: tfl.maximum
func.func @unfuse_activation_matches(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.add"(%x, %y) {fused_activation_function = "RELU"} : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}

// CHECK-LABEL: "unfuse_activation_does_not_match"
// CHECK: "tfl.add"
// REMARK: unfuse_activation does not match: the result is f32, not i32
func.func @unfuse_activation_does_not_match(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.add"(%x, %y) {fused_activation_function = "RELU"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "add_n_to_adds_matches"
// CHECK: "tfl.add"
// CHECK: "tfl.add"
// CHECK-NOT: tfl.add_n
func.func @add_n_to_adds_matches(%x: tensor<4xf32>, %y: tensor<4xf32>, %z: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.add_n"(%x, %y, %z) : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "add_n_to_adds_does_not_match"
// CHECK: "tfl_opaque.add_n"
// REMARK: add_n_to_adds does not match: the result is f16
func.func @add_n_to_adds_does_not_match(%x: tensor<4xf16>, %y: tensor<4xf16>) -> tensor<4xf16> {
  %0 = "tfl_opaque.add_n"(%x, %y) : (tensor<4xf16>, tensor<4xf16>) -> tensor<4xf16>
  return %0 : tensor<4xf16>
}

// CHECK-LABEL: "slope_to_arithmetic_matches"
// CHECK: tfl.mul
// CHECK: "tfl.greater"
// CHECK: tfl.select_v2
func.func @slope_to_arithmetic_matches(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.leaky_relu"(%x) {alpha = 2.0 : f32} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "slope_to_arithmetic_does_not_match"
// CHECK: "tfl.leaky_relu"
// REMARK: slope_to_arithmetic does not match: operand 0 is unranked
func.func @slope_to_arithmetic_does_not_match(%x: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tfl.leaky_relu"(%x) {alpha = 2.0 : f32} : (tensor<*xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// CHECK-LABEL: "integer_power_to_mul_matches"
// CHECK: tfl.mul
// CHECK: tfl.mul
// CHECK-NOT: tfl.pow
func.func @integer_power_to_mul_matches(%x: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.pow"(%x, %0) : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  return %1 : tensor<4xi32>
}

// CHECK-LABEL: "integer_power_to_mul_does_not_match"
// CHECK: "tfl.pow"
// REMARK: integer_power_to_mul does not match: operand 1 is not a scalar constant from 1 to 8
func.func @integer_power_to_mul_does_not_match(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.pow"(%x, %y) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}

// CHECK-LABEL: "constant_to_the_right_matches"
// CHECK: "tfl.greater"(%arg
func.func @constant_to_the_right_matches(%x: tensor<2xi32>) -> tensor<2xi1> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.less"(%0, %x) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi1>
  return %1 : tensor<2xi1>
}

// CHECK-LABEL: "constant_to_the_right_does_not_match"
// CHECK: "tfl.less"
// REMARK: constant_to_the_right does not match: operand 0 has only one element
func.func @constant_to_the_right_does_not_match(%x: tensor<2xi32>) -> tensor<2xi1> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.less"(%0, %x) : (tensor<i32>, tensor<2xi32>) -> tensor<2xi1>
  return %1 : tensor<2xi1>
}

// CHECK-LABEL: "copy_repeated_operand_matches"
// CHECK: tfl.neg
// CHECK: tfl.neg
// CHECK: tfl.equal
func.func @copy_repeated_operand_matches(%x: tensor<4xf32>) -> tensor<4xi1> {
  %0 = "tfl.equal"(%x, %x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  return %0 : tensor<4xi1>
}

// CHECK-LABEL: "copy_repeated_operand_does_not_match"
// CHECK: "tfl.equal"
// REMARK: copy_repeated_operand does not match: no non-constant operand is repeated
func.func @copy_repeated_operand_does_not_match(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xi1> {
  %0 = "tfl.equal"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  return %0 : tensor<4xi1>
}

// CHECK-LABEL: "copy_shared_operand_matches"
// CHECK: tfl.tanh
// CHECK: tfl.neg
// CHECK: tfl.neg
// CHECK: tfl.mul
func.func @copy_shared_operand_matches(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = "tfl.tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "tfl.mul"(%0, %x) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: "copy_shared_operand_does_not_match"
// CHECK-NOT: tfl.neg
// CHECK: tfl.mul
// REMARK: copy_shared_operand does not match: no operand is a non-constant f32 result with several uses
func.func @copy_shared_operand_does_not_match(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "tfl.mul"(%0, %x) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: "not_equal_to_equal_matches"
// CHECK: "tfl.equal"
// CHECK: tfl.logical_not
func.func @not_equal_to_equal_matches(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xi1> {
  %0 = "tfl.not_equal"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  return %0 : tensor<4xi1>
}

// CHECK-LABEL: "not_equal_to_equal_does_not_match"
// CHECK: "tfl.not_equal"
// REMARK: not_equal_to_equal does not match: tfl.not_equal does not match the PDL pattern
func.func @not_equal_to_equal_does_not_match(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi1> {
  %0 = "tfl.not_equal"(%x, %y) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi1>
  return %0 : tensor<4xi1>
}

// CHECK-LABEL: "square_to_mul_matches"
// CHECK: tfl.mul
// CHECK-NOT: tfl.square
func.func @square_to_mul_matches(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.square"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "square_to_mul_does_not_match"
// CHECK: "tfl_opaque.square"
func.func @square_to_mul_does_not_match(%x: tensor<4xf16>) -> tensor<4xf16> {
  %0 = "tfl_opaque.square"(%x) : (tensor<4xf16>) -> tensor<4xf16>
  return %0 : tensor<4xf16>
}

// CHECK-LABEL: "squared_difference_to_mul_matches"
// CHECK: tfl.sub
// CHECK: tfl.mul
func.func @squared_difference_to_mul_matches(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.squared_difference"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "squared_difference_to_mul_does_not_match"
// CHECK: "tfl.squared_difference"
// REMARK: squared_difference_to_mul does not match: tfl.squared_difference does not match the PDL pattern
func.func @squared_difference_to_mul_does_not_match(%x: tensor<?xi32>, %y: tensor<?xi32>) -> tensor<?xi32> {
  %0 = "tfl.squared_difference"(%x, %y) : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
  return %0 : tensor<?xi32>
}

// CHECK-LABEL: "sub_to_add_matches"
// CHECK: dense<-1.0
// CHECK: tfl.mul
// CHECK: tfl.add{{.*}}"RELU"
func.func @sub_to_add_matches(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.sub"(%x, %y) {fused_activation_function = "RELU"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "sub_to_add_does_not_match"
// CHECK: "tfl.sub"
// REMARK: sub_to_add does not match: tfl.sub does not match the PDL pattern
func.func @sub_to_add_does_not_match(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "tfl.sub"(%x, %y) {fused_activation_function = "NONE"} : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}

// CHECK-LABEL: "gelu_to_logistic_matches"
// CHECK: tfl.logistic
func.func @gelu_to_logistic_matches(%x: tensor<4xf32>) -> tensor<4xf32> {
  %r = "tfl.gelu"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: "gelu_to_logistic_does_not_match"
// CHECK: tfl.gelu
func.func @gelu_to_logistic_does_not_match(%x: tensor<4x!quant.uniform<i8:f32, 0.5>>) -> tensor<4x!quant.uniform<i8:f32, 0.5>> {
  %r = "tfl.gelu"(%x) : (tensor<4x!quant.uniform<i8:f32, 0.5>>) -> tensor<4x!quant.uniform<i8:f32, 0.5>>
  return %r : tensor<4x!quant.uniform<i8:f32, 0.5>>
}

// CHECK-LABEL: "copy_reduced_sum_matches"
// CHECK: "tfl.add"
// CHECK: "tfl.neg"
// CHECK: "tfl.neg"
// CHECK: "tfl.reduce_max"
func.func @copy_reduced_sum_matches(%x: tensor<2x4xf32>, %y: tensor<2x4xf32>) -> tensor<2xf32> {
  %axis = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.add"(%x, %y) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %1 = "tfl.reduce_max"(%0, %axis) {keep_dims = false} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: "copy_reduced_sum_does_not_match"
// CHECK-NOT: "tfl.neg"
// REMARK: copy_reduced_sum does not match: operand 0 is neither a sum nor a view
func.func @copy_reduced_sum_does_not_match(%x: tensor<2x4xf32>) -> tensor<2xf32> {
  %axis = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reduce_max"(%x, %axis) {keep_dims = false} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
