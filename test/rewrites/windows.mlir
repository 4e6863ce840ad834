// RUN: tac-opt %s --tac-apply-rules=rules=pad_pool_with_zeros,fold_crop_into_pad,fold_pad_into_convolution,fold_pad_into_kernel 2> %t.remarks | FileCheck %s

// CHECK-LABEL: @fold_pad_into_kernel_matches
// CHECK: tfl.depthwise_conv_2d{{.*}}"SAME"{{.*}}tensor<1x4x4x1x
func.func @fold_pad_into_kernel_matches(%arg0: tensor<1x4x4x1x!quant.uniform<i8:f32, 5.000000e-01>>) -> tensor<1x2x2x1x!quant.uniform<i8:f32, 5.000000e-01>> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0, 0], [1, 1], [1, 1], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %1 = "tfl.pad"(%arg0, %0) : (tensor<1x4x4x1x!quant.uniform<i8:f32, 5.000000e-01>>, tensor<4x2xi32>) -> tensor<1x6x6x1x!quant.uniform<i8:f32, 5.000000e-01>>
  %2 = "tfl.pseudo_qconst"() {qtype = tensor<1x3x3x1x!quant.uniform<i8:f32, 5.000000e-01>>, value = dense<1> : tensor<1x3x3x1xi8>} : () -> tensor<1x3x3x1x!quant.uniform<i8:f32, 5.000000e-01>>
  %3 = "tfl.pseudo_qconst"() {qtype = tensor<1x!quant.uniform<i32:f32, 2.500000e-01>>, value = dense<0> : tensor<1xi32>} : () -> tensor<1x!quant.uniform<i32:f32, 2.500000e-01>>
  %4 = "tfl.depthwise_conv_2d"(%1, %2, %3) {depth_multiplier = 1 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x6x6x1x!quant.uniform<i8:f32, 5.000000e-01>>, tensor<1x3x3x1x!quant.uniform<i8:f32, 5.000000e-01>>, tensor<1x!quant.uniform<i32:f32, 2.500000e-01>>) -> tensor<1x2x2x1x!quant.uniform<i8:f32, 5.000000e-01>>
  return %4 : tensor<1x2x2x1x!quant.uniform<i8:f32, 5.000000e-01>>
}

// CHECK-LABEL: @fold_pad_into_kernel_does_not_match
// CHECK: tfl.pad
// CHECK: tfl.depthwise_conv_2d{{.*}}"VALID"
func.func @fold_pad_into_kernel_does_not_match(%arg0: tensor<1x4x4x1xf32>) -> tensor<1x2x2x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0, 0], [1, 1], [1, 1], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %1 = "tfl.pad"(%arg0, %0) : (tensor<1x4x4x1xf32>, tensor<4x2xi32>) -> tensor<1x6x6x1xf32>
  %2 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<1x3x3x1xf32>} : () -> tensor<1x3x3x1xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0.000000e+00> : tensor<1xf32>} : () -> tensor<1xf32>
  %4 = "tfl.depthwise_conv_2d"(%1, %2, %3) {depth_multiplier = 1 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x6x6x1xf32>, tensor<1x3x3x1xf32>, tensor<1xf32>) -> tensor<1x2x2x1xf32>
  return %4 : tensor<1x2x2x1xf32>
}

// CHECK-LABEL: @fold_pad_into_convolution_matches
// CHECK-NOT: tfl.pad
// CHECK: tfl.conv_2d{{.*}}"SAME"
func.func @fold_pad_into_convolution_matches(%arg0: tensor<1x4x4x1xf32>) -> tensor<1x4x4x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0, 0], [1, 1], [1, 1], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %1 = "tfl.pad"(%arg0, %0) : (tensor<1x4x4x1xf32>, tensor<4x2xi32>) -> tensor<1x6x6x1xf32>
  %2 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<1x3x3x1xf32>} : () -> tensor<1x3x3x1xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0.000000e+00> : tensor<1xf32>} : () -> tensor<1xf32>
  %4 = "tfl.conv_2d"(%1, %2, %3) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x6x6x1xf32>, tensor<1x3x3x1xf32>, tensor<1xf32>) -> tensor<1x4x4x1xf32>
  return %4 : tensor<1x4x4x1xf32>
}

// CHECK-LABEL: @fold_pad_into_convolution_does_not_match
// CHECK: tfl.pad
// CHECK: tfl.conv_2d{{.*}}"VALID"
func.func @fold_pad_into_convolution_does_not_match(%arg0: tensor<1x4x4x1xf32>) -> tensor<1x4x4x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0, 0], [2, 0], [2, 0], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %1 = "tfl.pad"(%arg0, %0) : (tensor<1x4x4x1xf32>, tensor<4x2xi32>) -> tensor<1x6x6x1xf32>
  %2 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<1x3x3x1xf32>} : () -> tensor<1x3x3x1xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0.000000e+00> : tensor<1xf32>} : () -> tensor<1xf32>
  %4 = "tfl.conv_2d"(%1, %2, %3) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x6x6x1xf32>, tensor<1x3x3x1xf32>, tensor<1xf32>) -> tensor<1x4x4x1xf32>
  return %4 : tensor<1x4x4x1xf32>
}

// CHECK-LABEL: @fold_crop_into_pad_matches
// CHECK: tfl.pad{{.*}}tensor<1x8x6x1xf32>
// CHECK-NOT: tfl.slice
func.func @fold_crop_into_pad_matches(%arg0: tensor<1x4x4x1xf32>) -> tensor<1x6x4x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0, 0], [2, 2], [2, 2], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %1 = "tfl.pad"(%arg0, %0) : (tensor<1x4x4x1xf32>, tensor<4x2xi32>) -> tensor<1x8x8x1xf32>
  %2 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<1x3x3x1xf32>} : () -> tensor<1x3x3x1xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0.000000e+00> : tensor<1xf32>} : () -> tensor<1xf32>
  %4 = "tfl.conv_2d"(%1, %2, %3) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x8x8x1xf32>, tensor<1x3x3x1xf32>, tensor<1xf32>) -> tensor<1x6x6x1xf32>
  %5 = "tfl.pseudo_const"() {value = dense<0> : tensor<4xi32>} : () -> tensor<4xi32>
  %6 = "tfl.pseudo_const"() {value = dense<[1, 6, 4, 1]> : tensor<4xi32>} : () -> tensor<4xi32>
  %7 = "tfl.slice"(%4, %5, %6) : (tensor<1x6x6x1xf32>, tensor<4xi32>, tensor<4xi32>) -> tensor<1x6x4x1xf32>
  return %7 : tensor<1x6x4x1xf32>
}

// CHECK-LABEL: @fold_crop_into_pad_does_not_match
// CHECK: tfl.slice
func.func @fold_crop_into_pad_does_not_match(%arg0: tensor<1x4x4x1xf32>) -> tensor<1x6x3x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0, 0], [2, 2], [2, 2], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %1 = "tfl.pad"(%arg0, %0) : (tensor<1x4x4x1xf32>, tensor<4x2xi32>) -> tensor<1x8x8x1xf32>
  %2 = "tfl.pseudo_const"() {value = dense<1.000000e+00> : tensor<1x3x3x1xf32>} : () -> tensor<1x3x3x1xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0.000000e+00> : tensor<1xf32>} : () -> tensor<1xf32>
  %4 = "tfl.conv_2d"(%1, %2, %3) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x8x8x1xf32>, tensor<1x3x3x1xf32>, tensor<1xf32>) -> tensor<1x6x6x1xf32>
  %5 = "tfl.pseudo_const"() {value = dense<0> : tensor<4xi32>} : () -> tensor<4xi32>
  %6 = "tfl.pseudo_const"() {value = dense<[1, 6, 3, 1]> : tensor<4xi32>} : () -> tensor<4xi32>
  %7 = "tfl.slice"(%4, %5, %6) : (tensor<1x6x6x1xf32>, tensor<4xi32>, tensor<4xi32>) -> tensor<1x6x3x1xf32>
  return %7 : tensor<1x6x3x1xf32>
}

// CHECK-LABEL: @pad_pool_with_zeros_matches
// CHECK-NOT: tfl.padv2
// CHECK: tfl.max_pool_2d
func.func @pad_pool_with_zeros_matches(%arg0: tensor<1x4x4x1xf32>) -> tensor<1x2x2x1xf32> {
  %0 = "tfl.relu"(%arg0) : (tensor<1x4x4x1xf32>) -> tensor<1x4x4x1xf32>
  %1 = "tfl.pseudo_const"() {value = dense<[[0, 0], [1, 1], [1, 1], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %2 = "tfl.pseudo_const"() {value = dense<0xFF800000> : tensor<f32>} : () -> tensor<f32>
  %3 = "tfl.padv2"(%0, %1, %2) : (tensor<1x4x4x1xf32>, tensor<4x2xi32>, tensor<f32>) -> tensor<1x6x6x1xf32>
  %4 = "tfl.max_pool_2d"(%3) {filter_height = 3 : i32, filter_width = 3 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x6x6x1xf32>) -> tensor<1x2x2x1xf32>
  return %4 : tensor<1x2x2x1xf32>
}

// CHECK-LABEL: @pad_pool_with_zeros_does_not_match
// CHECK: tfl.padv2
func.func @pad_pool_with_zeros_does_not_match(%arg0: tensor<1x4x4x1xf32>) -> tensor<1x2x2x1xf32> {
  %0 = "tfl.tanh"(%arg0) : (tensor<1x4x4x1xf32>) -> tensor<1x4x4x1xf32>
  %1 = "tfl.pseudo_const"() {value = dense<[[0, 0], [1, 1], [1, 1], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %2 = "tfl.pseudo_const"() {value = dense<0xFF800000> : tensor<f32>} : () -> tensor<f32>
  %3 = "tfl.padv2"(%0, %1, %2) : (tensor<1x4x4x1xf32>, tensor<4x2xi32>, tensor<f32>) -> tensor<1x6x6x1xf32>
  %4 = "tfl.max_pool_2d"(%3) {filter_height = 3 : i32, filter_width = 3 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 2 : i32, stride_w = 2 : i32} : (tensor<1x6x6x1xf32>) -> tensor<1x2x2x1xf32>
  return %4 : tensor<1x2x2x1xf32>
}
