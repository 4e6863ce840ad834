// RUN: tac-opt %s %reference --tac-device-transform-gpu | FileCheck %s

!v = tensor<3xf32>
!image = tensor<1x2x2x4xf32>
// CHECK-LABEL: @pack_on_the_last_axis
// CHECK: tfl.concatenation{{.*}}axis = 3{{.*}} -> tensor<1x1x3x2xf32>
// CHECK-NEXT: tfl.reshape{{.*}} -> tensor<3x2xf32>
func.func @pack_on_the_last_axis(%x: !v, %y: !v) -> tensor<3x2xf32> {
  %0 = "tfl.pack"(%x, %y) {axis = 1 : i32, values_count = 2 : i32} : (!v, !v) -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}

// CHECK-LABEL: @pack_on_a_negative_axis
// CHECK: tfl.concatenation{{.*}} -> tensor<1x2x3x2xf32>
func.func @pack_on_a_negative_axis(%x: tensor<2x3xf32>) -> tensor<2x3x2xf32> {
  %0 = "tfl.pack"(%x, %x) {axis = -1 : i32, values_count = 2 : i32} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3x2xf32>
  return %0 : tensor<2x3x2xf32>
}

// CHECK-LABEL: @pack_along_a_dynamic_dimension
// CHECK: tfl.concatenation{{.*}} -> tensor<?x4xf32>
// CHECK-NEXT: tfl.reshape{{.*}} -> tensor<2x?x4xf32>
func.func @pack_along_a_dynamic_dimension(%x: tensor<?x4xf32>) -> tensor<2x?x4xf32> {
  %0 = "tfl.pack"(%x, %x) {axis = 0 : i32, values_count = 2 : i32} : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<2x?x4xf32>
  return %0 : tensor<2x?x4xf32>
}

// CHECK-LABEL: @split
// CHECK-DAG: dense<[0, 0, 0, 2]>
// CHECK: tfl.slice
// CHECK: tfl.slice
// CHECK-NOT: tfl.split
func.func @split(%x: !image) -> (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>) {
  %axis = "tfl.pseudo_const"() {value = dense<-1> : tensor<i32>} : () -> tensor<i32>
  %0:2 = "tfl.split"(%axis, %x) {num_splits = 2 : i32} : (tensor<i32>, !image) -> (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>)
  return %0#0, %0#1 : tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>
}

// CHECK-LABEL: @split_v_of_a_dynamic_dimension
// CHECK: dense<-1> : tensor<2xi32>
// CHECK: tfl.slice{{.*}} -> tensor<1x4xf32>
// CHECK: tfl.slice{{.*}} -> tensor<?x4xf32>
func.func @split_v_of_a_dynamic_dimension(%x: tensor<?x4xf32>) -> (tensor<1x4xf32>, tensor<?x4xf32>) {
  %sizes = "tfl.pseudo_const"() {value = dense<[1, -1]> : tensor<2xi32>} : () -> tensor<2xi32>
  %axis = "tfl.pseudo_const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %0:2 = "tfl.split_v"(%x, %sizes, %axis) {num_splits = 2 : i32} : (tensor<?x4xf32>, tensor<2xi32>, tensor<i32>) -> (tensor<1x4xf32>, tensor<?x4xf32>)
  return %0#0, %0#1 : tensor<1x4xf32>, tensor<?x4xf32>
}

// CHECK-LABEL: @sub
// CHECK: %[[MINUS:.*]] = arith.constant dense<-1.0
// CHECK: %[[NEGATED:.*]] = {{"?}}tfl.mul{{.*}}%arg1, %[[MINUS]]
// CHECK: tfl.add{{.*}}%arg0, %[[NEGATED]]{{.*}}"RELU"
func.func @sub(%x: !v, %y: !v) -> !v {
  %0 = "tfl.sub"(%x, %y) {fused_activation_function = "RELU"} : (!v, !v) -> !v
  return %0 : !v
}

// CHECK-LABEL: @zero_bias
// CHECK: %[[ZEROS:[0-9]+]] = {{.*}}dense<0.000000e+00> : tensor<1xf32>
// CHECK: "tfl.conv_2d"(%arg0, %arg0, %[[ZEROS]])
func.func @zero_bias(%x: !image) -> tensor<1x1x1x1xf32> {
  %none = "tfl.no_value"() {value} : () -> none
  %0 = "tfl.conv_2d"(%x, %x, %none) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32} : (!image, !image, none) -> tensor<1x1x1x1xf32>
  return %0 : tensor<1x1x1x1xf32>
}

// CHECK-LABEL: @slice_at_rank_4
// CHECK: tfl.slice{{.*}} -> tensor<1x1x1x2xf32>
func.func @slice_at_rank_4(%x: !v) -> tensor<2xf32> {
  %begin = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %size = "tfl.pseudo_const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.slice"(%x, %begin, %size) : (!v, tensor<1xi32>, tensor<1xi32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: @concat_at_rank_4
// CHECK: tfl.concatenation{{.*}}axis = 3{{.*}}"RELU"{{.*}} -> tensor<1x1x1x6xf32>
func.func @concat_at_rank_4(%x: !v) -> tensor<6xf32> {
  %0 = "tfl.concatenation"(%x, %x) {axis = 0 : i32, fused_activation_function = "RELU"} : (!v, !v) -> tensor<6xf32>
  return %0 : tensor<6xf32>
}

// The weights are reshaped at once, and cost nothing at run time.
// CHECK-LABEL: @depth_comes_from_the_weights
// CHECK: tfl.pseudo_const{{.*}} -> tensor<10x1x1x16xf32>
// CHECK: tfl.conv_2d{{.*}}(tensor<1x1x1x16xf32>, tensor<10x1x1x16xf32>, tensor<10xf32>)
func.func @depth_comes_from_the_weights(%x: !image, %bias: tensor<10xf32>) -> tensor<1x10xf32> {
  %weights = "tfl.pseudo_const"() {value = dense<1.0> : tensor<10x16xf32>} : () -> tensor<10x16xf32>
  %0 = "tfl.fully_connected"(%x, %weights, %bias) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (!image, tensor<10x16xf32>, tensor<10xf32>) -> tensor<1x10xf32>
  return %0 : tensor<1x10xf32>
}
