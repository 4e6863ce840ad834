// RUN: tac-opt %s --tac-apply-rules='rules=mean_to_pool,mean_then_requantize,mean_on_inner_axis,reduce_at_rank_4,plain_cumsum,plain_softmax,expand_log_softmax,expand_l2_normalization,expand_local_response' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

!fine = tensor<4x!quant.uniform<i8:f32, 0.25>>
!coarse = tensor<1x!quant.uniform<i8:f32, 0.5>>

// CHECK-LABEL: "mean_to_pool_matches"
// CHECK: tfl.average_pool_2d
func.func @mean_to_pool_matches(%x: tensor<1x2x3x4xf32>) -> tensor<1x1x1x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.mean"(%x, %0) {keep_dims = true} : (tensor<1x2x3x4xf32>, tensor<2xi32>) -> tensor<1x1x1x4xf32>
  return %1 : tensor<1x1x1x4xf32>
}

// CHECK-LABEL: "mean_to_pool_does_not_match"
// CHECK: "tfl.mean"
// REMARK: mean_to_pool does not match: the axes are not 1 and 2
func.func @mean_to_pool_does_not_match(%x: tensor<1x2x3x4xf32>) -> tensor<1x1x3x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.mean"(%x, %0) {keep_dims = true} : (tensor<1x2x3x4xf32>, tensor<2xi32>) -> tensor<1x1x3x1xf32>
  return %1 : tensor<1x1x3x1xf32>
}

// CHECK-LABEL: "mean_then_requantize_matches"
// CHECK: tfl.mean
// CHECK: tfl.quantize
func.func @mean_then_requantize_matches(%x: !fine) -> !coarse {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mean"(%x, %0) {keep_dims = true} : (!fine, tensor<1xi32>) -> !coarse
  return %1 : !coarse
}

// CHECK-LABEL: "mean_then_requantize_does_not_match"
// CHECK: "tfl.mean"
// REMARK: mean_then_requantize does not match: operand 0 and the result do not differ
func.func @mean_then_requantize_does_not_match(%x: tensor<?xf32>) -> tensor<1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mean"(%x, %0) {keep_dims = true} : (tensor<?xf32>, tensor<1xi32>) -> tensor<1xf32>
  return %1 : tensor<1xf32>
}

// CHECK-LABEL: "mean_on_inner_axis_matches"
// CHECK: tfl.mean{{.*}}(tensor<1x2x8x1xf32>,
func.func @mean_on_inner_axis_matches(%x: tensor<2x8xf32>) -> tensor<2x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mean"(%x, %0) {keep_dims = true} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  return %1 : tensor<2x1xf32>
}

// CHECK-LABEL: "mean_on_inner_axis_does_not_match"
// CHECK: "tfl.mean"
// REMARK: mean_on_inner_axis does not match: the axes [0, 2] are not adjacent
func.func @mean_on_inner_axis_does_not_match(%x: tensor<2x3x4xf32>) -> tensor<3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.mean"(%x, %0) {keep_dims = false} : (tensor<2x3x4xf32>, tensor<2xi32>) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: "reduce_at_rank_4_matches"
// CHECK: tfl.sum{{.*}}(tensor<1x1x16x3xf32>,
func.func @reduce_at_rank_4_matches(%x: tensor<2x2x2x2x3xf32>) -> tensor<2x2x2x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<4> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.sum"(%x, %0) {keep_dims = false} : (tensor<2x2x2x2x3xf32>, tensor<1xi32>) -> tensor<2x2x2x2xf32>
  return %1 : tensor<2x2x2x2xf32>
}

// CHECK-LABEL: "reduce_at_rank_4_does_not_match"
// CHECK: "tfl.sum"
// REMARK: reduce_at_rank_4 does not match: operand 0 has rank 2
func.func @reduce_at_rank_4_does_not_match(%x: tensor<2x8xf32>) -> tensor<2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.sum"(%x, %0) {keep_dims = false} : (tensor<2x8xf32>, tensor<1xi32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: "plain_cumsum_matches"
// CHECK: tfl.reverse_v2
// CHECK: tfl.cumsum{{.*}}reverse = false
// CHECK: tfl.reverse_v2
func.func @plain_cumsum_matches(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.cumsum"(%x, %0) {exclusive = false, reverse = true} : (tensor<2x8xf32>, tensor<i32>) -> tensor<2x8xf32>
  return %1 : tensor<2x8xf32>
}

// CHECK-LABEL: "plain_cumsum_does_not_match"
// CHECK: "tfl.cumsum"
// REMARK: plain_cumsum does not match: the result is i64
func.func @plain_cumsum_does_not_match(%x: tensor<2x8xi64>) -> tensor<2x8xi64> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.cumsum"(%x, %0) {exclusive = false, reverse = true} : (tensor<2x8xi64>, tensor<i32>) -> tensor<2x8xi64>
  return %1 : tensor<2x8xi64>
}

// CHECK-LABEL: "plain_softmax_matches"
// CHECK: tfl.mul
// CHECK: tfl.softmax{{.*}}beta = 1.0
func.func @plain_softmax_matches(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.softmax"(%x) {beta = 2.0 : f32} : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}

// CHECK-LABEL: "plain_softmax_does_not_match"
// CHECK: "tfl.softmax"
// REMARK: plain_softmax does not match: beta is 1
func.func @plain_softmax_does_not_match(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.softmax"(%x) {beta = 1.0 : f32} : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}

// CHECK-LABEL: "expand_log_softmax_matches"
// CHECK: tfl.reduce_max
// CHECK: tfl.exp
// CHECK: "tfl.log"
func.func @expand_log_softmax_matches(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.log_softmax"(%x) : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}

// CHECK-LABEL: "expand_log_softmax_does_not_match"
// CHECK: "tfl.log_softmax"
// REMARK: expand_log_softmax does not match: operand 0 is not f32 of rank 1 or more
func.func @expand_log_softmax_does_not_match(%x: tensor<*xf32>) -> tensor<*xf32> {
  %0 = "tfl.log_softmax"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// CHECK-LABEL: "expand_l2_normalization_matches"
// CHECK: tfl.sqrt
// CHECK: tfl.div
// CHECK-NOT: tfl.l2_normalization
func.func @expand_l2_normalization_matches(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.l2_normalization"(%x) {fused_activation_function = "NONE"} : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}

// CHECK-LABEL: "expand_l2_normalization_does_not_match"
// CHECK: "tfl.l2_normalization"
// REMARK: expand_l2_normalization does not match: the op has the fused activation RELU
func.func @expand_l2_normalization_does_not_match(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %0 = "tfl.l2_normalization"(%x) {fused_activation_function = "RELU"} : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}

// CHECK-LABEL: "expand_local_response_matches"
// CHECK: tfl.gather
// CHECK: tfl.pow
// CHECK-NOT: tfl.local_response
func.func @expand_local_response_matches(%x: tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32> {
  %0 = "tfl.local_response_normalization"(%x) {alpha = 0.5 : f32, beta = 0.5 : f32, bias = 1.0 : f32, radius = 1 : i32} : (tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32>
  return %0 : tensor<1x2x3x4xf32>
}

// CHECK-LABEL: "expand_local_response_does_not_match"
// CHECK: "tfl.local_response_normalization"
// REMARK: expand_local_response does not match: alpha is 0.5 and bias is 0.0
func.func @expand_local_response_does_not_match(%x: tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32> {
  %0 = "tfl.local_response_normalization"(%x) {alpha = 0.5 : f32, beta = 0.5 : f32, bias = 0.0 : f32, radius = 1 : i32} : (tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32>
  return %0 : tensor<1x2x3x4xf32>
}
