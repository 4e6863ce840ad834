// RUN: tac-opt %s --tac-apply-rules=rules=compute_int16_in_float,drop_int16_round_trip --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "compute_int16_in_float_matches"
// CHECK: "tfl.add"{{.*}} -> tensor<4xf32>
// CHECK: tfl.round
// CHECK: tfl_opaque.cast
func.func @compute_int16_in_float_matches(%x: tensor<4x!quant.uniform<i16:f32, 0.5>>, %y: tensor<4x!quant.uniform<i16:f32, 0.5>>) -> tensor<4x!quant.uniform<i16:f32, 0.5>> {
  %r = "tfl.add"(%x, %y) {fused_activation_function = "NONE"} : (tensor<4x!quant.uniform<i16:f32, 0.5>>, tensor<4x!quant.uniform<i16:f32, 0.5>>) -> tensor<4x!quant.uniform<i16:f32, 0.5>>
  return %r : tensor<4x!quant.uniform<i16:f32, 0.5>>
}

// CHECK-LABEL: "compute_int16_in_float_does_not_match"
// CHECK: "tfl.add"{{.*}}i16
// REMARK-DAG: compute_int16_in_float does not match: an int16 tensor has scale 4
func.func @compute_int16_in_float_does_not_match(%x: tensor<4x!quant.uniform<i16:f32, 4.0>>, %y: tensor<4x!quant.uniform<i16:f32, 4.0>>) -> tensor<4x!quant.uniform<i16:f32, 4.0>> {
  %r = "tfl.add"(%x, %y) {fused_activation_function = "NONE"} : (tensor<4x!quant.uniform<i16:f32, 4.0>>, tensor<4x!quant.uniform<i16:f32, 4.0>>) -> tensor<4x!quant.uniform<i16:f32, 4.0>>
  return %r : tensor<4x!quant.uniform<i16:f32, 4.0>>
}

// CHECK-LABEL: "drop_int16_round_trip_matches"
// CHECK: %[[STEPS:.*]] = "tfl.round"
// CHECK: "tfl.neg"(%[[STEPS]])
func.func @drop_int16_round_trip_matches(%x: tensor<4xf32>) -> tensor<4xf32> {
  %high = "tfl.pseudo_const"() {value = dense<32767.0> : tensor<f32>} : () -> tensor<f32>
  %low = "tfl.pseudo_const"() {value = dense<-32768.0> : tensor<f32>} : () -> tensor<f32>
  %limit = "tfl.pseudo_const"() {value = dense<32767> : tensor<i32>} : () -> tensor<i32>
  %a = "tfl.minimum"(%x, %high) : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %b = "tfl.maximum"(%a, %low) : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %steps = "tfl.round"(%b) : (tensor<4xf32>) -> tensor<4xf32>
  %c = "tfl.cast"(%steps) : (tensor<4xf32>) -> tensor<4xi32>
  %floor = "tfl.pseudo_const"() {value = dense<-32768> : tensor<i32>} : () -> tensor<i32>
  %raised = "tfl.maximum"(%c, %floor) : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  %d = "tfl.minimum"(%raised, %limit) : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  %stored = "tfl_opaque.cast"(%d) : (tensor<4xi32>) -> tensor<4x!quant.uniform<i16:f32, 0.5>>
  %e = "tfl_opaque.cast"(%stored) : (tensor<4x!quant.uniform<i16:f32, 0.5>>) -> tensor<4xf32>
  %r = "tfl.neg"(%e) : (tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: "drop_int16_round_trip_does_not_match"
// CHECK: tfl_opaque.cast
// REMARK-DAG: drop_int16_round_trip does not match: operand 0 is not cast from rounded
func.func @drop_int16_round_trip_does_not_match(%x: tensor<4x!quant.uniform<i16:f32, 0.5>>) -> tensor<4xf32> {
  %r = "tfl_opaque.cast"(%x) : (tensor<4x!quant.uniform<i16:f32, 0.5>>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
