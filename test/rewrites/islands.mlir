// RUN: tac-opt %s --tac-apply-rules='rules=close_float_island,quantize_earlier,dequantize_later,select_by_extremes' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

!int8 = tensor<4x!quant.uniform<i8:f32, 0.5:-10>>
!fine_int8 = tensor<4x!quant.uniform<i8:f32, 0.25>>

// CHECK-LABEL: "close_float_island_matches"
// CHECK-NOT: tfl.dequantize
// CHECK: tfl.mul{{.*}} -> tensor<4x!quant
// CHECK-NOT: tfl.quantize
func.func @close_float_island_matches(%x: !int8) -> !int8 {
  %0 = "tfl.dequantize"(%x) : (!int8) -> tensor<4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.mul"(%0, %1) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %3 = "tfl.quantize"(%2) {qtype = !int8} : (tensor<4xf32>) -> !int8
  return %3 : !int8
}

// CHECK-LABEL: "close_float_island_does_not_match"
// CHECK: "tfl.quantize"
// REMARK: close_float_island does not match: a value can reach 1.37e+05 steps of the result
func.func @close_float_island_does_not_match(%x: !int8) -> !int8 {
  %0 = "tfl.dequantize"(%x) : (!int8) -> tensor<4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1000.0> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.mul"(%0, %1) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %3 = "tfl.quantize"(%2) {qtype = !int8} : (tensor<4xf32>) -> !int8
  return %3 : !int8
}

// CHECK-LABEL: "quantize_earlier_matches"
// CHECK: dense<-128>
// CHECK: tfl.maximum{{.*}} -> tensor<4x!quant
// CHECK-NOT: tfl.quantize
func.func @quantize_earlier_matches(%x: !int8) -> !int8 {
  %0 = "tfl.dequantize"(%x) : (!int8) -> tensor<4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<-1.0e9> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.maximum"(%0, %1) : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %3 = "tfl.quantize"(%2) {qtype = !int8} : (tensor<4xf32>) -> !int8
  return %3 : !int8
}

// CHECK-LABEL: "quantize_earlier_does_not_match"
// CHECK: "tfl.quantize"
// REMARK: quantize_earlier does not match: an operand of tfl.maximum is unbounded f32
func.func @quantize_earlier_does_not_match(%x: tensor<4xf32>, %y: tensor<4xf32>) -> !int8 {
  %0 = "tfl.maximum"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %1 = "tfl.quantize"(%0) {qtype = !int8} : (tensor<4xf32>) -> !int8
  return %1 : !int8
}

// CHECK-LABEL: "dequantize_later_matches"
// CHECK: tfl.reverse_v2{{.*}} -> tensor<4x!quant
// CHECK: tfl.dequantize
func.func @dequantize_later_matches(%x: !int8) -> tensor<4xf32> {
  %0 = "tfl.dequantize"(%x) : (!int8) -> tensor<4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %2 = "tfl.reverse_v2"(%0, %1) : (tensor<4xf32>, tensor<1xi32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// CHECK-LABEL: "dequantize_later_does_not_match"
// CHECK: "tfl.concatenation"
// REMARK: dequantize_later does not match: the data operands differ in quantization
func.func @dequantize_later_does_not_match(%x: !int8, %y: !fine_int8) -> tensor<8xf32> {
  %0 = "tfl.dequantize"(%x) : (!int8) -> tensor<4xf32>
  %1 = "tfl.dequantize"(%y) : (!fine_int8) -> tensor<4xf32>
  %2 = "tfl.concatenation"(%0, %1) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  return %2 : tensor<8xf32>
}

// CHECK-LABEL: "select_by_extremes_matches"
// CHECK: tfl.minimum
// CHECK: tfl.minimum
// CHECK: tfl.maximum
func.func @select_by_extremes_matches(%x: !int8, %y: !int8) -> !int8 {
  %0 = "tfl.pseudo_const"() {value = dense<[true, false, true, true]> : tensor<4xi1>} : () -> tensor<4xi1>
  %1 = "tfl.select"(%0, %x, %y) : (tensor<4xi1>, !int8, !int8) -> !int8
  return %1 : !int8
}

// CHECK-LABEL: "select_by_extremes_does_not_match"
// CHECK: "tfl.select"
// REMARK: select_by_extremes does not match: operand 0 has over a quarter of the result's elements
func.func @select_by_extremes_does_not_match(%x: tensor<4xi1>, %y: !int8, %z: !int8) -> !int8 {
  %0 = "tfl.select"(%x, %y, %z) : (tensor<4xi1>, !int8, !int8) -> !int8
  return %0 : !int8
}
