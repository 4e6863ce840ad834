// RUN: tac-opt %s --tac-apply-rules=rules=merge_concatenated_layers,permute_input_channels,permute_output_channels,split_sliced_layer 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @split_sliced_layer_matches
// CHECK-COUNT-2: tfl.fully_connected
// CHECK-NOT: tfl.slice
func.func @split_sliced_layer_matches(%arg0: tensor<1x2xf32>) -> (tensor<1x1xf32>, tensor<1x2xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<[[0.000000e+00, 1.000000e+00], [2.000000e+00, 3.000000e+00], [4.000000e+00, 5.000000e+00]]> : tensor<3x2xf32>} : () -> tensor<3x2xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x2xf32>, tensor<3x2xf32>, none) -> tensor<1x3xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %4 = "tfl.pseudo_const"() {value = dense<1> : tensor<2xi32>} : () -> tensor<2xi32>
  %5 = "tfl.slice"(%2, %3, %4) : (tensor<1x3xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x1xf32>
  %6 = "tfl.pseudo_const"() {value = dense<[0, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %7 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %8 = "tfl.slice"(%2, %6, %7) : (tensor<1x3xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xf32>
  return %5, %8 : tensor<1x1xf32>, tensor<1x2xf32>
}

// CHECK-LABEL: @split_sliced_layer_does_not_match
// CHECK-COUNT-2: tfl.slice
func.func @split_sliced_layer_does_not_match(%arg0: tensor<1x2xf32>) -> (tensor<1x2xf32>, tensor<1x2xf32>) {
  %0 = "tfl.pseudo_const"() {value = dense<[[0.000000e+00, 1.000000e+00], [2.000000e+00, 3.000000e+00], [4.000000e+00, 5.000000e+00]]> : tensor<3x2xf32>} : () -> tensor<3x2xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x2xf32>, tensor<3x2xf32>, none) -> tensor<1x3xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0> : tensor<2xi32>} : () -> tensor<2xi32>
  %4 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %5 = "tfl.slice"(%2, %3, %4) : (tensor<1x3xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xf32>
  %6 = "tfl.pseudo_const"() {value = dense<[0, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %7 = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %8 = "tfl.slice"(%2, %6, %7) : (tensor<1x3xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xf32>
  return %5, %8 : tensor<1x2xf32>, tensor<1x2xf32>
}

// CHECK-LABEL: @permute_output_channels_matches
// CHECK: dense<{{..}}0.000000e+00], [2.000000e+00], [1.000000e+00], [3.000000e+00]]>
// CHECK: tfl.fully_connected
// CHECK-NOT: tfl.transpose
func.func @permute_output_channels_matches(%arg0: tensor<3x1xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0.000000e+00], [1.000000e+00], [2.000000e+00], [3.000000e+00]]> : tensor<4x1xf32>} : () -> tensor<4x1xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<3x1xf32>, tensor<4x1xf32>, none) -> tensor<3x4xf32>
  %3 = "tfl.pseudo_const"() {value = dense<[3, 2, 2]> : tensor<3xi32>} : () -> tensor<3xi32>
  %4 = "tfl.reshape"(%2, %3) : (tensor<3x4xf32>, tensor<3xi32>) -> tensor<3x2x2xf32>
  %5 = "tfl.pseudo_const"() {value = dense<[0, 2, 1]> : tensor<3xi32>} : () -> tensor<3xi32>
  %6 = "tfl.transpose"(%4, %5) : (tensor<3x2x2xf32>, tensor<3xi32>) -> tensor<3x2x2xf32>
  %7 = "tfl.pseudo_const"() {value = dense<[3, 4]> : tensor<2xi32>} : () -> tensor<2xi32>
  %8 = "tfl.reshape"(%6, %7) : (tensor<3x2x2xf32>, tensor<2xi32>) -> tensor<3x4xf32>
  return %8 : tensor<3x4xf32>
}

// CHECK-LABEL: @permute_output_channels_does_not_match
// CHECK: tfl.transpose
func.func @permute_output_channels_does_not_match(%arg0: tensor<3x1xf32>) -> tensor<4x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0.000000e+00], [1.000000e+00], [2.000000e+00], [3.000000e+00]]> : tensor<4x1xf32>} : () -> tensor<4x1xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<3x1xf32>, tensor<4x1xf32>, none) -> tensor<3x4xf32>
  %3 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %4 = "tfl.transpose"(%2, %3) : (tensor<3x4xf32>, tensor<2xi32>) -> tensor<4x3xf32>
  return %4 : tensor<4x3xf32>
}

// CHECK-LABEL: @permute_input_channels_matches
// CHECK-NOT: tfl.transpose
// CHECK: dense<{{..}}0.000000e+00, 2.000000e+00, 4.000000e+00, 1.000000e+00,
// CHECK: tfl.fully_connected
func.func @permute_input_channels_matches(%arg0: tensor<2x3xf32>) -> tensor<1x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.transpose"(%arg0, %0) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<3x2xf32>
  %2 = "tfl.pseudo_const"() {value = dense<[1, 6]> : tensor<2xi32>} : () -> tensor<2xi32>
  %3 = "tfl.reshape"(%1, %2) : (tensor<3x2xf32>, tensor<2xi32>) -> tensor<1x6xf32>
  %4 = "tfl.pseudo_const"() {value = dense<[[0.000000e+00, 1.000000e+00, 2.000000e+00, 3.000000e+00, 4.000000e+00, 5.000000e+00]]> : tensor<1x6xf32>} : () -> tensor<1x6xf32>
  %5 = "tfl.no_value"() {value} : () -> none
  %6 = "tfl.fully_connected"(%3, %4, %5) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x6xf32>, tensor<1x6xf32>, none) -> tensor<1x1xf32>
  return %6 : tensor<1x1xf32>
}

// CHECK-LABEL: @permute_input_channels_does_not_match
// CHECK: tfl.transpose
// CHECK: tfl.fully_connected
func.func @permute_input_channels_does_not_match(%arg0: tensor<2x3xf32>) -> tensor<3x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 0]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.transpose"(%arg0, %0) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<3x2xf32>
  %2 = "tfl.pseudo_const"() {value = dense<[[0.000000e+00, 1.000000e+00]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %3 = "tfl.no_value"() {value} : () -> none
  %4 = "tfl.fully_connected"(%1, %2, %3) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<3x2xf32>, tensor<1x2xf32>, none) -> tensor<3x1xf32>
  return %4 : tensor<3x1xf32>
}

// CHECK-LABEL: @merge_concatenated_layers_matches
// CHECK: tfl.fully_connected{{.*}}tensor<1x3xf32>
// CHECK-NOT: tfl.concatenation
func.func @merge_concatenated_layers_matches(%arg0: tensor<1x2xf32>) -> tensor<1x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0.000000e+00, 1.000000e+00]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x2xf32>, tensor<1x2xf32>, none) -> tensor<1x1xf32>
  %3 = "tfl.pseudo_const"() {value = dense<[[0.000000e+00, 1.000000e+00], [2.000000e+00, 3.000000e+00]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %4 = "tfl.no_value"() {value} : () -> none
  %5 = "tfl.fully_connected"(%arg0, %3, %4) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x2xf32>, tensor<2x2xf32>, none) -> tensor<1x2xf32>
  %6 = "tfl.concatenation"(%2, %5) {axis = 1 : i32, fused_activation_function = "NONE"} : (tensor<1x1xf32>, tensor<1x2xf32>) -> tensor<1x3xf32>
  return %6 : tensor<1x3xf32>
}

// CHECK-LABEL: @merge_concatenated_layers_does_not_match
// CHECK: tfl.concatenation
func.func @merge_concatenated_layers_does_not_match(%arg0: tensor<1x2xf32>, %arg1: tensor<1x2xf32>) -> tensor<1x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0.000000e+00, 1.000000e+00]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x2xf32>, tensor<1x2xf32>, none) -> tensor<1x1xf32>
  %3 = "tfl.pseudo_const"() {value = dense<[[0.000000e+00, 1.000000e+00], [2.000000e+00, 3.000000e+00]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %4 = "tfl.no_value"() {value} : () -> none
  %5 = "tfl.fully_connected"(%arg1, %3, %4) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x2xf32>, tensor<2x2xf32>, none) -> tensor<1x2xf32>
  %6 = "tfl.concatenation"(%2, %5) {axis = 1 : i32, fused_activation_function = "NONE"} : (tensor<1x1xf32>, tensor<1x2xf32>) -> tensor<1x3xf32>
  return %6 : tensor<1x3xf32>
}
