// RUN: tac-opt %s --tac-apply-rules=rules=transpose_conv_to_conv,add_zero_bias,fully_connected_to_conv,crop_transpose_conv,pad_before_window,single_channel_to_conv,repeat_channels,subsample_before_pointwise,split_groups,conv_3d_to_conv_2d,conv_3d_transpose_to_conv_3d 2> %t.remarks > %t.mlir
// RUN: cat %t.mlir %t.remarks | FileCheck %s

// CHECK-LABEL: @add_zero_bias_matches
// CHECK: tfl.conv_2d{{.*}}tensor<1x4x4x2xf32>
func.func @add_zero_bias_matches(%arg0: tensor<1x4x4x4xf32>) -> tensor<1x4x4x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x1x4xf32>} : () -> tensor<2x1x1x4xf32>
  %1 = "tfl.no_value"() {value} : () -> none
  %2 = "tfl.conv_2d"(%arg0, %0, %1) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x4xf32>, tensor<2x1x1x4xf32>, none) -> tensor<1x4x4x2xf32>
  return %2 : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: @add_zero_bias_does_not_match
// CHECK: tfl.conv_2d
func.func @add_zero_bias_does_not_match(%arg0: tensor<1x4x4x4xf32>) -> tensor<1x4x4x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x1x4xf32>} : () -> tensor<2x1x1x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.conv_2d"(%arg0, %0, %1) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x4xf32>, tensor<2x1x1x4xf32>, tensor<2xf32>) -> tensor<1x4x4x2xf32>
  return %2 : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: @fully_connected_to_conv_matches
// CHECK: tfl.conv_2d{{.*}}tensor<1x1x3x2xf32>
func.func @fully_connected_to_conv_matches(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<3x4xf32>, tensor<2x4xf32>, tensor<2xf32>) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// CHECK-LABEL: @fully_connected_to_conv_does_not_match
// CHECK: tfl.fully_connected
func.func @fully_connected_to_conv_does_not_match(%arg0: tensor<?x4xf32>) -> tensor<?x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.fully_connected"(%arg0, %0, %1) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<?x4xf32>, tensor<2x4xf32>, tensor<2xf32>) -> tensor<?x2xf32>
  return %2 : tensor<?x2xf32>
}

// CHECK-LABEL: @crop_transpose_conv_matches
// CHECK: tfl.transpose_conv{{.*}}tensor<1x5x5x2xf32>
// CHECK: tfl.slice{{.*}}tensor<1x4x4x2xf32>
func.func @crop_transpose_conv_matches(%arg0: tensor<1x2x2x4xf32>) -> tensor<1x4x4x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 4, 4, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x3x3x4xf32>} : () -> tensor<2x3x3x4xf32>
  %2 = "tfl.no_value"() {value} : () -> none
  %3 = "tfl.transpose_conv"(%0, %1, %arg0, %2) {fused_activation_function = "NONE", padding = "SAME", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<4xi32>, tensor<2x3x3x4xf32>, tensor<1x2x2x4xf32>, none) -> tensor<1x4x4x2xf32>
  return %3 : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: @crop_transpose_conv_does_not_match
// CHECK: tfl.transpose_conv
func.func @crop_transpose_conv_does_not_match(%arg0: tensor<1x2x2x4xf32>) -> tensor<1x5x5x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 5, 5, 2]> : tensor<4xi32>} : () -> tensor<4xi32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x3x3x4xf32>} : () -> tensor<2x3x3x4xf32>
  %2 = "tfl.no_value"() {value} : () -> none
  %3 = "tfl.transpose_conv"(%0, %1, %arg0, %2) {fused_activation_function = "NONE", padding = "VALID", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<4xi32>, tensor<2x3x3x4xf32>, tensor<1x2x2x4xf32>, none) -> tensor<1x5x5x2xf32>
  return %3 : tensor<1x5x5x2xf32>
}

// CHECK-LABEL: @pad_before_window_matches
// CHECK: tfl.pad{{.*}}tensor<1x6x6x4xf32>
// CHECK: tfl.conv_2d{{.*}}tensor<1x4x4x2xf32>
func.func @pad_before_window_matches(%arg0: tensor<1x4x4x4xf32>) -> tensor<1x4x4x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x3x3x4xf32>} : () -> tensor<2x3x3x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.conv_2d"(%arg0, %0, %1) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "SAME", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x4xf32>, tensor<2x3x3x4xf32>, tensor<2xf32>) -> tensor<1x4x4x2xf32>
  return %2 : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: @pad_before_window_does_not_match
// CHECK: tfl.conv_2d
func.func @pad_before_window_does_not_match(%arg0: tensor<1x4x4x4xf32>) -> tensor<1x4x4x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x1x4xf32>} : () -> tensor<2x1x1x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.conv_2d"(%arg0, %0, %1) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x4xf32>, tensor<2x1x1x4xf32>, tensor<2xf32>) -> tensor<1x4x4x2xf32>
  return %2 : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: @single_channel_to_conv_matches
// CHECK: tfl.conv_2d{{.*}}tensor<1x2x2x2xf32>
func.func @single_channel_to_conv_matches(%arg0: tensor<1x4x4x1xf32>) -> tensor<1x2x2x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<1x3x3x2xf32>} : () -> tensor<1x3x3x2xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.depthwise_conv_2d"(%arg0, %0, %1) {depth_multiplier = 2 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x1xf32>, tensor<1x3x3x2xf32>, tensor<2xf32>) -> tensor<1x2x2x2xf32>
  return %2 : tensor<1x2x2x2xf32>
}

// CHECK-LABEL: @single_channel_to_conv_does_not_match
// CHECK: tfl.depthwise_conv_2d
func.func @single_channel_to_conv_does_not_match(%arg0: tensor<1x4x4x2xf32>) -> tensor<1x2x2x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<1x3x3x2xf32>} : () -> tensor<1x3x3x2xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.depthwise_conv_2d"(%arg0, %0, %1) {depth_multiplier = 1 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x2xf32>, tensor<1x3x3x2xf32>, tensor<2xf32>) -> tensor<1x2x2x2xf32>
  return %2 : tensor<1x2x2x2xf32>
}

// CHECK-LABEL: @repeat_channels_matches
// CHECK: tfl.gather{{.*}}tensor<1x4x4x4xf32>
// CHECK: tfl.depthwise_conv_2d{{.*}}tensor<1x2x2x4xf32>
func.func @repeat_channels_matches(%arg0: tensor<1x4x4x2xf32>) -> tensor<1x2x2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<1x3x3x4xf32>} : () -> tensor<1x3x3x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %2 = "tfl.depthwise_conv_2d"(%arg0, %0, %1) {depth_multiplier = 2 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x2xf32>, tensor<1x3x3x4xf32>, tensor<4xf32>) -> tensor<1x2x2x4xf32>
  return %2 : tensor<1x2x2x4xf32>
}

// CHECK-LABEL: @repeat_channels_does_not_match
// CHECK: tfl.depthwise_conv_2d
func.func @repeat_channels_does_not_match(%arg0: tensor<1x4x4x2xf32>) -> tensor<1x2x2x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<1x3x3x2xf32>} : () -> tensor<1x3x3x2xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.depthwise_conv_2d"(%arg0, %0, %1) {depth_multiplier = 1 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x2xf32>, tensor<1x3x3x2xf32>, tensor<2xf32>) -> tensor<1x2x2x2xf32>
  return %2 : tensor<1x2x2x2xf32>
}

// CHECK-LABEL: @subsample_before_pointwise_matches
// CHECK: tfl.strided_slice{{.*}}tensor<1x2x2x4xf32>
// CHECK: tfl.conv_2d{{.*}}tensor<1x2x2x2xf32>
func.func @subsample_before_pointwise_matches(%arg0: tensor<1x4x4x4xf32>) -> tensor<1x2x2x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x1x4xf32>} : () -> tensor<2x1x1x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.conv_2d"(%arg0, %0, %1) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x4x4x4xf32>, tensor<2x1x1x4xf32>, tensor<2xf32>) -> tensor<1x2x2x2xf32>
  return %2 : tensor<1x2x2x2xf32>
}

// CHECK-LABEL: @subsample_before_pointwise_does_not_match
// CHECK: tfl.conv_2d
func.func @subsample_before_pointwise_does_not_match(%arg0: tensor<1x4x4x4xf32>) -> tensor<1x4x4x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x1x4xf32>} : () -> tensor<2x1x1x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.conv_2d"(%arg0, %0, %1) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x4xf32>, tensor<2x1x1x4xf32>, tensor<2xf32>) -> tensor<1x4x4x2xf32>
  return %2 : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: @split_groups_matches
// CHECK: tfl.slice{{.*}}tensor<1x4x4x2xf32>
// CHECK: tfl.slice{{.*}}tensor<1x4x4x2xf32>
// CHECK: tfl.conv_2d{{.*}}tensor<1x4x4x1xf32>
// CHECK: tfl.conv_2d{{.*}}tensor<1x4x4x1xf32>
// CHECK: tfl.concatenation{{.*}}tensor<1x4x4x2xf32>
func.func @split_groups_matches(%arg0: tensor<1x4x4x4xf32>) -> tensor<1x4x4x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x1x2xf32>} : () -> tensor<2x1x1x2xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.conv_2d"(%arg0, %0, %1) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x4xf32>, tensor<2x1x1x2xf32>, tensor<2xf32>) -> tensor<1x4x4x2xf32>
  return %2 : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: @split_groups_does_not_match
// CHECK: tfl.conv_2d
func.func @split_groups_does_not_match(%arg0: tensor<1x4x4x4xf32>) -> tensor<1x4x4x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x1x4xf32>} : () -> tensor<2x1x1x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "tfl.conv_2d"(%arg0, %0, %1) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x4xf32>, tensor<2x1x1x4xf32>, tensor<2xf32>) -> tensor<1x4x4x2xf32>
  return %2 : tensor<1x4x4x2xf32>
}

// CHECK-LABEL: @conv_3d_to_conv_2d_matches
// CHECK: tfl.slice{{.*}}tensor<1x2x16x2xf32>
// CHECK: tfl.slice{{.*}}tensor<1x2x16x2xf32>
// CHECK: tfl.concatenation{{.*}}tensor<1x2x16x4xf32>
// CHECK: tfl.conv_2d{{.*}}tensor<2x4x4x5xf32>
func.func @conv_3d_to_conv_2d_matches(%arg0: tensor<1x3x4x4x2xf32>) -> tensor<1x2x4x4x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x1x2x5xf32>} : () -> tensor<2x1x1x2x5xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<5xf32>} : () -> tensor<5xf32>
  %2 = "tfl.conv_3d"(%arg0, %0, %1) {dilation_d_factor = 1 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_d = 1 : i32, stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x3x4x4x2xf32>, tensor<2x1x1x2x5xf32>, tensor<5xf32>) -> tensor<1x2x4x4x5xf32>
  return %2 : tensor<1x2x4x4x5xf32>
}

// CHECK-LABEL: @conv_3d_to_conv_2d_does_not_match
// CHECK: tfl.conv_3d
func.func @conv_3d_to_conv_2d_does_not_match(%arg0: tensor<?x3x4x4x2xf32>) -> tensor<?x2x4x4x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x1x2x5xf32>} : () -> tensor<2x1x1x2x5xf32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<5xf32>} : () -> tensor<5xf32>
  %2 = "tfl.conv_3d"(%arg0, %0, %1) {dilation_d_factor = 1 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_d = 1 : i32, stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<?x3x4x4x2xf32>, tensor<2x1x1x2x5xf32>, tensor<5xf32>) -> tensor<?x2x4x4x5xf32>
  return %2 : tensor<?x2x4x4x5xf32>
}

// CHECK-LABEL: @conv_3d_transpose_to_conv_3d_matches
// CHECK: tfl.pad{{.*}}tensor<1x1x4x8xf32>
// CHECK: tfl.reverse_v2{{.*}}tensor<2x2x2xf32>
// CHECK: tfl.transpose{{.*}}tensor<2x2x2xf32>
// CHECK: tfl.conv_3d{{.*}}tensor<1x3x2x2x2xf32>
func.func @conv_3d_transpose_to_conv_3d_matches(%arg0: tensor<1x2x2x2x2xf32>) -> tensor<1x3x2x2x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 3, 2, 2, 2]> : tensor<5xi32>} : () -> tensor<5xi32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x1x2x2xf32>} : () -> tensor<2x1x1x2x2xf32>
  %2 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %3 = "tfl.conv_3d_transpose"(%0, %1, %arg0, %2) {dilation_d_factor = 1 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_d = 1 : i32, stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<5xi32>, tensor<2x1x1x2x2xf32>, tensor<1x2x2x2x2xf32>, tensor<2xf32>) -> tensor<1x3x2x2x2xf32>
  return %3 : tensor<1x3x2x2x2xf32>
}

// CHECK-LABEL: @conv_3d_transpose_to_conv_3d_does_not_match
// CHECK: tfl.conv_3d_transpose
func.func @conv_3d_transpose_to_conv_3d_does_not_match(%arg0: tensor<1x2x2x2x2xf32>) -> tensor<1x4x2x2x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1, 4, 2, 2, 2]> : tensor<5xi32>} : () -> tensor<5xi32>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x1x2x2xf32>} : () -> tensor<2x1x1x2x2xf32>
  %2 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %3 = "tfl.conv_3d_transpose"(%0, %1, %arg0, %2) {dilation_d_factor = 2 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_d = 1 : i32, stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<5xi32>, tensor<2x1x1x2x2xf32>, tensor<1x2x2x2x2xf32>, tensor<2xf32>) -> tensor<1x4x2x2x2xf32>
  return %3 : tensor<1x4x2x2x2xf32>
}

// CHECK-LABEL: @transpose_conv_to_conv_matches
// CHECK: tfl.conv_2d{{.*}} -> tensor<1x2x2x9x
// CHECK: tfl.transpose
func.func @transpose_conv_to_conv_matches(%x: tensor<1x2x2x1x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x6x6x1x!quant.uniform<i8:f32, 0.5>> {
  %shape = "tfl.pseudo_const"() {value = dense<[1, 6, 6, 1]> : tensor<4xi32>} : () -> tensor<4xi32>
  %w = "tfl.pseudo_qconst"() {qtype = tensor<1x3x3x1x!quant.uniform<i8:f32, 0.5>>, value = dense<1> : tensor<1x3x3x1xi8>} : () -> tensor<1x3x3x1x!quant.uniform<i8:f32, 0.5>>
  %bias = "tfl.no_value"() {value} : () -> none
  %r = "tfl.transpose_conv"(%shape, %w, %x, %bias) {fused_activation_function = "NONE", padding = "SAME", stride_h = 3 : i32, stride_w = 3 : i32} : (tensor<4xi32>, tensor<1x3x3x1x!quant.uniform<i8:f32, 0.5>>, tensor<1x2x2x1x!quant.uniform<i8:f32, 0.5>>, none) -> tensor<1x6x6x1x!quant.uniform<i8:f32, 0.5>>
  return %r : tensor<1x6x6x1x!quant.uniform<i8:f32, 0.5>>
}

// CHECK-LABEL: @transpose_conv_to_conv_does_not_match
// CHECK: tfl.transpose_conv
func.func @transpose_conv_to_conv_does_not_match(%x: tensor<1x2x2x1xf32>) -> tensor<1x6x6x1xf32> {
  %shape = "tfl.pseudo_const"() {value = dense<[1, 6, 6, 1]> : tensor<4xi32>} : () -> tensor<4xi32>
  %w = "tfl.pseudo_const"() {value = dense<1.0> : tensor<1x3x3x1xf32>} : () -> tensor<1x3x3x1xf32>
  %bias = "tfl.no_value"() {value} : () -> none
  %r = "tfl.transpose_conv"(%shape, %w, %x, %bias) {fused_activation_function = "NONE", padding = "SAME", stride_h = 3 : i32, stride_w = 3 : i32} : (tensor<4xi32>, tensor<1x3x3x1xf32>, tensor<1x2x2x1xf32>, none) -> tensor<1x6x6x1xf32>
  return %r : tensor<1x6x6x1xf32>
}

// The remarks follow the module.
// CHECK-DAG: transpose_conv_to_conv does not match: operand 1 or 2 is not quantized
// CHECK-DAG: add_zero_bias does not match: operand 2 (the bias) is present
// CHECK-DAG: fully_connected_to_conv does not match: a shape is dynamic or empty: [?,4]
// CHECK-DAG: crop_transpose_conv does not match: padding is VALID; expected SAME
// CHECK-DAG: pad_before_window does not match: padding is VALID; expected SAME
// CHECK-DAG: single_channel_to_conv does not match: operand 0 has shape [1, 4, 4, 2]; expected 1 channel
// CHECK-DAG: repeat_channels does not match: operands 0 and 1 have 2 and 2 channels; expected a multiplier above 1
// CHECK-DAG: subsample_before_pointwise does not match: both strides are 1
// CHECK-DAG: split_groups does not match: operands 0 and 1 both have 4 input channels
// CHECK-DAG: conv_3d_to_conv_2d does not match: a shape is dynamic or empty: [?,3,4,4,2]
// CHECK-DAG: conv_3d_transpose_to_conv_3d does not match: the dilation factors are [2, 1, 1]; expected 1
