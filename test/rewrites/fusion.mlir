// RUN: tac-opt %s --tac-apply-rules=rules=drop_exact_requantization,dequantize_views,fuse_prelu,copy_gated_operand 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @copy_gated_operand_matches
// CHECK: dense<1.000000e+00>
// CHECK-COUNT-2: tfl.mul
func.func @copy_gated_operand_matches(%arg0: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.abs"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "tfl.logistic"(%0) : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "tfl.mul"(%0, %1) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// CHECK-LABEL: @copy_gated_operand_does_not_match
// CHECK: tfl.mul
// CHECK-NOT: tfl.mul
func.func @copy_gated_operand_does_not_match(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.abs"(%arg0) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "tfl.logistic"(%arg1) : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "tfl.mul"(%0, %1) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// CHECK-LABEL: @fuse_prelu_matches
// CHECK-NOT: tfl.relu
// CHECK: tfl.prelu
func.func @fuse_prelu_matches(%arg0: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0.000000e+00, 1.000000e+00]> : tensor<2xf32>} : () -> tensor<2xf32>
  %1 = "tfl.relu"(%arg0) : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %2 = "tfl.pseudo_const"() {value = dense<-1.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %3 = "tfl.mul"(%arg0, %2) {fused_activation_function = "RELU"} : (tensor<3x2xf32>, tensor<f32>) -> tensor<3x2xf32>
  %4 = "tfl.mul"(%3, %0) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<2xf32>) -> tensor<3x2xf32>
  %5 = "tfl.sub"(%1, %4) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  return %5 : tensor<3x2xf32>
}

// CHECK-LABEL: @fuse_prelu_does_not_match
// CHECK: tfl.sub
func.func @fuse_prelu_does_not_match(%arg0: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0.000000e+00], [1.000000e+00], [2.000000e+00]]> : tensor<3x1xf32>} : () -> tensor<3x1xf32>
  %1 = "tfl.relu"(%arg0) : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %2 = "tfl.pseudo_const"() {value = dense<-1.000000e+00> : tensor<f32>} : () -> tensor<f32>
  %3 = "tfl.mul"(%arg0, %2) {fused_activation_function = "RELU"} : (tensor<3x2xf32>, tensor<f32>) -> tensor<3x2xf32>
  %4 = "tfl.mul"(%3, %0) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x1xf32>) -> tensor<3x2xf32>
  %5 = "tfl.sub"(%1, %4) {fused_activation_function = "NONE"} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  return %5 : tensor<3x2xf32>
}

// CHECK-LABEL: @dequantize_views_matches
// CHECK: tfl.dequantize
// CHECK: tfl.transpose{{.*}}xf32>
// CHECK: tfl.quantize
func.func @dequantize_views_matches(%arg0: tensor<6x8x!quant.uniform<i8:f32, 5.000000e-01>>) -> tensor<2x6x4x!quant.uniform<i8:f32, 5.000000e-01>> {
  %0 = "tfl.pseudo_const"() {value = dense<[6, 2, 4]> : tensor<3xi32>} : () -> tensor<3xi32>
  %1 = "tfl.reshape"(%arg0, %0) : (tensor<6x8x!quant.uniform<i8:f32, 5.000000e-01>>, tensor<3xi32>) -> tensor<6x2x4x!quant.uniform<i8:f32, 5.000000e-01>>
  %2 = "tfl.pseudo_const"() {value = dense<[1, 0, 2]> : tensor<3xi32>} : () -> tensor<3xi32>
  %3 = "tfl.transpose"(%1, %2) : (tensor<6x2x4x!quant.uniform<i8:f32, 5.000000e-01>>, tensor<3xi32>) -> tensor<2x6x4x!quant.uniform<i8:f32, 5.000000e-01>>
  return %3 : tensor<2x6x4x!quant.uniform<i8:f32, 5.000000e-01>>
}

// CHECK-LABEL: @dequantize_views_does_not_match
// CHECK-NOT: tfl.dequantize
// CHECK: tfl.transpose
func.func @dequantize_views_does_not_match(%arg0: tensor<6x6x!quant.uniform<i8:f32, 5.000000e-01>>) -> tensor<2x6x3x!quant.uniform<i8:f32, 5.000000e-01>> {
  %0 = "tfl.pseudo_const"() {value = dense<[6, 2, 3]> : tensor<3xi32>} : () -> tensor<3xi32>
  %1 = "tfl.reshape"(%arg0, %0) : (tensor<6x6x!quant.uniform<i8:f32, 5.000000e-01>>, tensor<3xi32>) -> tensor<6x2x3x!quant.uniform<i8:f32, 5.000000e-01>>
  %2 = "tfl.pseudo_const"() {value = dense<[1, 0, 2]> : tensor<3xi32>} : () -> tensor<3xi32>
  %3 = "tfl.transpose"(%1, %2) : (tensor<6x2x3x!quant.uniform<i8:f32, 5.000000e-01>>, tensor<3xi32>) -> tensor<2x6x3x!quant.uniform<i8:f32, 5.000000e-01>>
  return %3 : tensor<2x6x3x!quant.uniform<i8:f32, 5.000000e-01>>
}

// CHECK-LABEL: @drop_exact_requantization_matches
// CHECK-NOT: tfl.quantize
func.func @drop_exact_requantization_matches(%arg0: tensor<4x!quant.uniform<i8:f32, 5.000000e-01>>) -> tensor<4x!quant.uniform<i8:f32, 5.000000e-01>> {
  %0 = "tfl.dequantize"(%arg0) : (tensor<4x!quant.uniform<i8:f32, 5.000000e-01>>) -> tensor<4xf32>
  %1 = "tfl.quantize"(%0) {qtype = tensor<4x!quant.uniform<i8:f32, 5.000000e-01>>} : (tensor<4xf32>) -> tensor<4x!quant.uniform<i8:f32, 5.000000e-01>>
  return %1 : tensor<4x!quant.uniform<i8:f32, 5.000000e-01>>
}

// CHECK-LABEL: @drop_exact_requantization_does_not_match
// CHECK: tfl.quantize
func.func @drop_exact_requantization_does_not_match(%arg0: tensor<4x!quant.uniform<i8:f32, 5.000000e-01>>) -> tensor<4x!quant.uniform<i8:f32, 2.500000e-01>> {
  %0 = "tfl.dequantize"(%arg0) : (tensor<4x!quant.uniform<i8:f32, 5.000000e-01>>) -> tensor<4xf32>
  %1 = "tfl.quantize"(%0) {qtype = tensor<4x!quant.uniform<i8:f32, 2.500000e-01>>} : (tensor<4xf32>) -> tensor<4x!quant.uniform<i8:f32, 2.500000e-01>>
  return %1 : tensor<4x!quant.uniform<i8:f32, 2.500000e-01>>
}
