// RUN: tac-opt %s --tac-apply-rules='rules=decompose_lstm,decompose_rnn,decompose_svdf' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "decompose_lstm_matches"
// CHECK: fully_connected{{.*}} -> tensor<2x12xf32>
// CHECK-COUNT-2: read_variable
// CHECK-COUNT-2: fully_connected{{.*}} -> tensor<1x12xf32>
// CHECK-COUNT-2: assign_variable
func.func @decompose_lstm_matches(%x: tensor<1x2x4xf32>) -> tensor<1x2x4xf32> {
  %n = "tfl.no_value"() {value} : () -> none
  %w = "tfl.pseudo_const"() {value = dense<0.5> : tensor<4x4xf32>} : () -> tensor<4x4xf32>
  %b = "tfl.pseudo_const"() {value = dense<0.5> : tensor<4xf32>} : () -> tensor<4xf32>
  %h = "tfl_opaque.variable"() {is_variable = true} : () -> tensor<1x4xf32>
  %c = "tfl_opaque.variable"() {is_variable = true} : () -> tensor<1x4xf32>
  %0 = "tfl_opaque.unidirectional_sequence_lstm"(%x, %n, %w, %w, %w, %n, %w, %w, %w, %n, %n, %n, %n, %b, %b, %b, %n, %n, %h, %c) {fused_activation_function = "TANH", time_major = false} : (tensor<1x2x4xf32>, none, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, none, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, none, none, none, none, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, none, none, tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x2x4xf32>
  return %0 : tensor<1x2x4xf32>
}

// CHECK-LABEL: "decompose_lstm_does_not_match"
// CHECK: "tfl_opaque.lstm"
// REMARK: decompose_lstm does not match: an integer LSTM rounds differently in float
!q = tensor<1x4x!quant.uniform<i8:f32, 0.5>>
func.func @decompose_lstm_does_not_match(%x: !q) -> !q {
  %0 = "tfl_opaque.lstm"(%x) : (!q) -> !q
  return %0 : !q
}

// CHECK-LABEL: "decompose_rnn_matches"
// CHECK: call_once
// CHECK: read_variable
// CHECK: tfl.relu
// CHECK: assign_variable
func.func @decompose_rnn_matches(%x: tensor<1x4xf32>, %w: tensor<4x4xf32>, %b: tensor<4xf32>) -> tensor<1x4xf32> {
  %h = "tfl_opaque.variable"() {is_variable = true} : () -> tensor<1x4xf32>
  %0 = "tfl_opaque.rnn"(%x, %w, %w, %b, %h) {fused_activation_function = "RELU"} : (tensor<1x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  return %0 : tensor<1x4xf32>
}

// CHECK-LABEL: "decompose_rnn_does_not_match"
// CHECK: "tfl_opaque.rnn"
// REMARK: decompose_rnn does not match: operand 4 is not a variable tensor that starts as zeros
func.func @decompose_rnn_does_not_match(%x: tensor<1x4xf32>, %w: tensor<4x4xf32>, %b: tensor<4xf32>, %h: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %0 = "tfl_opaque.rnn"(%x, %w, %w, %b, %h) {fused_activation_function = "RELU"} : (tensor<1x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  return %0 : tensor<1x4xf32>
}

// CHECK-LABEL: "decompose_svdf_matches"
// CHECK: tfl.concatenation{{.*}} -> tensor<1x4x4xf32>
// CHECK: assign_variable
// CHECK: tfl.sum{{.*}} -> tensor<1x2x1xf32>
func.func @decompose_svdf_matches(%x: tensor<1x4xf32>, %w: tensor<4x4xf32>, %b: tensor<2xf32>) -> tensor<1x2xf32> {
  %s = "tfl_opaque.variable"() {is_variable = true} : () -> tensor<1x16xf32>
  %0 = "tfl_opaque.svdf"(%x, %w, %w, %b, %s) {fused_activation_function = "NONE", rank = 2 : i32} : (tensor<1x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<2xf32>, tensor<1x16xf32>) -> tensor<1x2xf32>
  return %0 : tensor<1x2xf32>
}

// CHECK-LABEL: "decompose_svdf_does_not_match"
// CHECK: "tfl_opaque.svdf"
// REMARK: decompose_svdf does not match: rank 3 does not fit weights of shape (4, 4)
func.func @decompose_svdf_does_not_match(%x: tensor<1x4xf32>, %w: tensor<4x4xf32>, %b: tensor<2xf32>) -> tensor<1x2xf32> {
  %s = "tfl_opaque.variable"() {is_variable = true} : () -> tensor<1x16xf32>
  %0 = "tfl_opaque.svdf"(%x, %w, %w, %b, %s) {fused_activation_function = "NONE", rank = 3 : i32} : (tensor<1x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<2xf32>, tensor<1x16xf32>) -> tensor<1x2xf32>
  return %0 : tensor<1x2xf32>
}
