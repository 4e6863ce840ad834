// RUN: tac-opt %s --tac-apply-rules=rules=stack_head_projections,merge_heads_by_convolution 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @stack_head_projections_matches
// CHECK: tfl.fully_connected{{.*}}tensor<1x3x8xf32>
// CHECK: tfl.transpose{{.*}}tensor<1x4x3x2xf32>
// CHECK: tfl.split
// CHECK-NOT: tfl.fully_connected
func.func @stack_head_projections_matches(%arg0: tensor<1x3x4xf32>) -> (tensor<1x2x3x2xf32>, tensor<1x2x3x2xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<4x4xf32>} : () -> tensor<4x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.pseudo_const"() {value = dense<[1, 3, 2, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %3 = "tfl.pseudo_const"() {value = dense<[0, 2, 1, 3]> : tensor<4xi32>} : () -> tensor<4xi32>
  %4 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x3x4xf32>, tensor<4x4xf32>, none) -> tensor<1x3x4xf32>
  %5 = "tfl.reshape"(%4, %2) : (tensor<1x3x4xf32>, tensor<4xi32>) -> tensor<1x3x2x2xf32>
  %6 = "tfl.transpose"(%5, %3) : (tensor<1x3x2x2xf32>, tensor<4xi32>) -> tensor<1x2x3x2xf32>
  %7 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x3x4xf32>, tensor<4x4xf32>, none) -> tensor<1x3x4xf32>
  %8 = "tfl.reshape"(%7, %2) : (tensor<1x3x4xf32>, tensor<4xi32>) -> tensor<1x3x2x2xf32>
  %9 = "tfl.transpose"(%8, %3) : (tensor<1x3x2x2xf32>, tensor<4xi32>) -> tensor<1x2x3x2xf32>
  return %6, %9 : tensor<1x2x3x2xf32>, tensor<1x2x3x2xf32>
}

// CHECK-LABEL: @stack_head_projections_does_not_match
// CHECK-COUNT-2: tfl.fully_connected
func.func @stack_head_projections_does_not_match(%arg0: tensor<1x3x4xf32>, %arg1: tensor<1x3x4xf32>) -> (tensor<1x2x3x2xf32>, tensor<1x2x3x2xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<4x4xf32>} : () -> tensor<4x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.pseudo_const"() {value = dense<[1, 3, 2, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %3 = "tfl.pseudo_const"() {value = dense<[0, 2, 1, 3]> : tensor<4xi32>} : () -> tensor<4xi32>
  %4 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x3x4xf32>, tensor<4x4xf32>, none) -> tensor<1x3x4xf32>
  %5 = "tfl.reshape"(%4, %2) : (tensor<1x3x4xf32>, tensor<4xi32>) -> tensor<1x3x2x2xf32>
  %6 = "tfl.transpose"(%5, %3) : (tensor<1x3x2x2xf32>, tensor<4xi32>) -> tensor<1x2x3x2xf32>
  %7 = "tfl.fully_connected"(%arg1, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x3x4xf32>, tensor<4x4xf32>, none) -> tensor<1x3x4xf32>
  %8 = "tfl.reshape"(%7, %2) : (tensor<1x3x4xf32>, tensor<4xi32>) -> tensor<1x3x2x2xf32>
  %9 = "tfl.transpose"(%8, %3) : (tensor<1x3x2x2xf32>, tensor<4xi32>) -> tensor<1x2x3x2xf32>
  return %6, %9 : tensor<1x2x3x2xf32>, tensor<1x2x3x2xf32>
}

// CHECK-LABEL: @merge_heads_by_convolution_matches
// CHECK-NOT: tfl.transpose
// CHECK: tfl.conv_2d{{.*}}tensor<5x2x1x4xf32>
func.func @merge_heads_by_convolution_matches(%arg0: tensor<1x2x3x4xf32>) -> tensor<1x3x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 2, 1, 3]> : tensor<4xi32>} : () -> tensor<4xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[1, 3, 8]> : tensor<3xi32>} : () -> tensor<3xi32>
  %2 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<5x8xf32>} : () -> tensor<5x8xf32>
  %3 = "tfl.no_value"() {value} : () -> none
  %4 = "tfl.transpose"(%arg0, %0) : (tensor<1x2x3x4xf32>, tensor<4xi32>) -> tensor<1x3x2x4xf32>
  %5 = "tfl.reshape"(%4, %1) : (tensor<1x3x2x4xf32>, tensor<3xi32>) -> tensor<1x3x8xf32>
  %6 = "tfl.fully_connected"(%5, %2, %3) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x3x8xf32>, tensor<5x8xf32>, none) -> tensor<1x3x5xf32>
  return %6 : tensor<1x3x5xf32>
}

// CHECK-LABEL: @merge_heads_by_convolution_does_not_match
// CHECK: tfl.transpose
// CHECK: tfl.fully_connected
func.func @merge_heads_by_convolution_does_not_match(%arg0: tensor<1x2x3x4xf32>) -> tensor<1x3x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 2, 3, 1]> : tensor<4xi32>} : () -> tensor<4xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[1, 3, 8]> : tensor<3xi32>} : () -> tensor<3xi32>
  %2 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<5x8xf32>} : () -> tensor<5x8xf32>
  %3 = "tfl.no_value"() {value} : () -> none
  %4 = "tfl.transpose"(%arg0, %0) : (tensor<1x2x3x4xf32>, tensor<4xi32>) -> tensor<1x3x4x2xf32>
  %5 = "tfl.reshape"(%4, %1) : (tensor<1x3x4x2xf32>, tensor<3xi32>) -> tensor<1x3x8xf32>
  %6 = "tfl.fully_connected"(%5, %2, %3) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x3x8xf32>, tensor<5x8xf32>, none) -> tensor<1x3x5xf32>
  return %6 : tensor<1x3x5xf32>
}
