// RUN: tac-opt %s --tac-apply-rules='rules=unquantize_activation,compute_in_float,drop_exact_round_trip allow-approximate' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

!int8 = tensor<4x!quant.uniform<i8:f32, 0.5:-10>>
!fine_int8 = tensor<4x!quant.uniform<i8:f32, 0.25>>

// CHECK-LABEL: "unquantize_activation_matches"
// CHECK: tfl.dequantize
// CHECK: tfl.leaky_relu{{.*}} -> tensor<4xf32>
// CHECK: tfl.quantize
func.func @unquantize_activation_matches(%x: !int8) -> !int8 {
  %0 = "tfl.leaky_relu"(%x) {alpha = 0.5 : f32} : (!int8) -> !int8
  return %0 : !int8
}

// CHECK-LABEL: "unquantize_activation_does_not_match"
// CHECK: "tfl.leaky_relu"
// REMARK: unquantize_activation does not match: operand 0 is f32, not qi8 or qui8
func.func @unquantize_activation_does_not_match(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.leaky_relu"(%x) {alpha = 0.5 : f32} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "compute_in_float_matches"
// CHECK: tfl.dequantize
// CHECK: tfl.relu{{.*}} -> tensor<4xf32>
// CHECK: tfl.quantize
func.func @compute_in_float_matches(%x: !int8) -> !int8 {
  %0 = "tfl.relu"(%x) : (!int8) -> !int8
  return %0 : !int8
}

// CHECK-LABEL: "compute_in_float_does_not_match"
// CHECK: "tfl.quantize"
// REMARK: compute_in_float does not match: tfl.quantize is a conversion
func.func @compute_in_float_does_not_match(%x: !int8) -> !fine_int8 {
  %0 = "tfl.quantize"(%x) {qtype = !fine_int8} : (!int8) -> !fine_int8
  return %0 : !fine_int8
}

// CHECK-LABEL: "drop_exact_round_trip_matches"
// CHECK: tfl.dequantize
// CHECK-NOT: tfl.quantize
// CHECK: tfl.tanh
func.func @drop_exact_round_trip_matches(%x: !int8) -> tensor<4xf32> {
  %0 = "tfl.dequantize"(%x) : (!int8) -> tensor<4xf32>
  %1 = "tfl.quantize"(%0) {qtype = !int8} : (tensor<4xf32>) -> !int8
  %2 = "tfl.dequantize"(%1) : (!int8) -> tensor<4xf32>
  %3 = "tfl.tanh"(%2) : (tensor<4xf32>) -> tensor<4xf32>
  return %3 : tensor<4xf32>
}

// CHECK-LABEL: "drop_exact_round_trip_does_not_match"
// CHECK: "tfl.dequantize"
// REMARK: drop_exact_round_trip does not match: the quantize changes the quantization parameters
func.func @drop_exact_round_trip_does_not_match(%x: !int8) -> tensor<4xf32> {
  %0 = "tfl.dequantize"(%x) : (!int8) -> tensor<4xf32>
  %1 = "tfl.quantize"(%0) {qtype = !fine_int8} : (tensor<4xf32>) -> !fine_int8
  %2 = "tfl.dequantize"(%1) : (!fine_int8) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}
