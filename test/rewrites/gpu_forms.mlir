// RUN: tac-opt %s --tac-apply-rules="rules=elementwise_in_one_batch,add_without_broadcast_of_first,tile_outer_product,concat_constants_at_rank_4,select_at_rank_4,compute_constant_condition,compute_constant_matrices,dequantize_at_rank_4,keep_reduced_axes,reshape_before_comparison,reshape_before_conjunction,route_comparison_through_float,reverse_to_gather,constant_gather_nd_to_gather,hide_scalar_reshape,relu_0_to_1_to_minimum" 2> %t.remarks | FileCheck %s
// RUN: tac-opt %s --tac-apply-rules="rules=exceed_classic_version" 2> %t.remarks | FileCheck %s --check-prefix=VERSION
// RUN: tac-opt %s --tac-apply-rules="rules=isolate_from_classic_partition" 2> %t.remarks | FileCheck %s --check-prefix=ISOLATE

// CHECK-LABEL: @elementwise_in_one_batch_matches
// CHECK: tfl.add{{.*}}tensor<1x1x3x4xf32>
func.func @elementwise_in_one_batch_matches(%arg0: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<3x4xf32>} : () -> tensor<3x4xf32>
  %1 = "tfl.add"(%arg0, %0) {fused_activation_function = "NONE"} : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// CHECK-LABEL: @elementwise_in_one_batch_does_not_match
// CHECK: tfl.add{{.*}}tensor<3x4xf32>
func.func @elementwise_in_one_batch_does_not_match(%arg0: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %1 = "tfl.add"(%arg0, %0) {fused_activation_function = "NONE"} : (tensor<3x4xf32>, tensor<4xf32>) -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// CHECK-LABEL: @add_without_broadcast_of_first_matches
// CHECK: dense<-1.0
// CHECK: tfl.sub
func.func @add_without_broadcast_of_first_matches(%arg0: tensor<1x1x4xf32>) -> tensor<1x3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<1x3x4xf32>} : () -> tensor<1x3x4xf32>
  %1 = "tfl.add"(%arg0, %0) {fused_activation_function = "NONE"} : (tensor<1x1x4xf32>, tensor<1x3x4xf32>) -> tensor<1x3x4xf32>
  return %1 : tensor<1x3x4xf32>
}

// CHECK-LABEL: @add_without_broadcast_of_first_does_not_match
// CHECK: tfl.add
func.func @add_without_broadcast_of_first_does_not_match(%arg0: tensor<1x3x4xf32>) -> tensor<1x3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %1 = "tfl.add"(%arg0, %0) {fused_activation_function = "NONE"} : (tensor<1x3x4xf32>, tensor<4xf32>) -> tensor<1x3x4xf32>
  return %1 : tensor<1x3x4xf32>
}

// CHECK-LABEL: @tile_outer_product_matches
// CHECK: tfl.tile{{.*}}tensor<3x4xf32>
// CHECK: tfl.mul
func.func @tile_outer_product_matches(%arg0: tensor<3x1xf32>, %arg1: tensor<1x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.mul"(%arg0, %arg1) {fused_activation_function = "NONE"} : (tensor<3x1xf32>, tensor<1x4xf32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// CHECK-LABEL: @tile_outer_product_does_not_match
// CHECK-NOT: tfl.tile
// CHECK: tfl.mul
func.func @tile_outer_product_does_not_match(%arg0: tensor<3x4xf32>, %arg1: tensor<1x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.mul"(%arg0, %arg1) {fused_activation_function = "NONE"} : (tensor<3x4xf32>, tensor<1x4xf32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// CHECK-LABEL: @concat_constants_at_rank_4_matches
// CHECK: tfl.concatenation{{.*}}axis = 2{{.*}}tensor<2x1x4x4xf32>
func.func @concat_constants_at_rank_4_matches(%arg0: tensor<2x3x4xf32>) -> tensor<2x4x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x1x4xf32>} : () -> tensor<2x1x4xf32>
  %1 = "tfl.concatenation"(%0, %arg0) {axis = 1 : i32, fused_activation_function = "NONE"} : (tensor<2x1x4xf32>, tensor<2x3x4xf32>) -> tensor<2x4x4xf32>
  return %1 : tensor<2x4x4xf32>
}

// CHECK-LABEL: @concat_constants_at_rank_4_does_not_match
// CHECK: tfl.concatenation{{.*}}tensor<2x4x4xf32>
func.func @concat_constants_at_rank_4_does_not_match(%arg0: tensor<2x1x4xf32>, %arg1: tensor<2x3x4xf32>) -> tensor<2x4x4xf32> {
  %0 = "tfl.concatenation"(%arg0, %arg1) {axis = 1 : i32, fused_activation_function = "NONE"} : (tensor<2x1x4xf32>, tensor<2x3x4xf32>) -> tensor<2x4x4xf32>
  return %0 : tensor<2x4x4xf32>
}

// CHECK-LABEL: @select_at_rank_4_matches
// CHECK: tfl.select_v2{{.*}}tensor<2x1x1x4xf32>
func.func @select_at_rank_4_matches(%arg0: tensor<2x4xi1>, %arg1: tensor<2x4xf32>, %arg2: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.select_v2"(%arg0, %arg1, %arg2) : (tensor<2x4xi1>, tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @select_at_rank_4_does_not_match
// CHECK-NOT: tfl.reshape
// CHECK: tfl.select_v2
func.func @select_at_rank_4_does_not_match(%arg0: tensor<1x1x2x4xi1>, %arg1: tensor<1x1x2x4xf32>) -> tensor<1x1x2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.select_v2"(%arg0, %arg1, %0) : (tensor<1x1x2x4xi1>, tensor<1x1x2x4xf32>, tensor<f32>) -> tensor<1x1x2x4xf32>
  return %1 : tensor<1x1x2x4xf32>
}

// CHECK-LABEL: @compute_constant_condition_matches
// CHECK: tfl.less
// CHECK: tfl.sub
// CHECK: tfl.cast{{.*}}tensor<1x1x1x2xi1>
// CHECK: tfl.select_v2
func.func @compute_constant_condition_matches(%arg0: tensor<1x1x3x2xf32>) -> tensor<1x1x3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[true, false]> : tensor<2xi1>} : () -> tensor<2xi1>
  %1 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.select_v2"(%0, %arg0, %1) : (tensor<2xi1>, tensor<1x1x3x2xf32>, tensor<f32>) -> tensor<1x1x3x2xf32>
  return %2 : tensor<1x1x3x2xf32>
}

// CHECK-LABEL: @compute_constant_condition_does_not_match
// CHECK-NOT: tfl.less
// CHECK: tfl.select_v2
func.func @compute_constant_condition_does_not_match(%arg0: tensor<2xi1>, %arg1: tensor<1x1x3x2xf32>) -> tensor<1x1x3x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.select_v2"(%arg0, %arg1, %0) : (tensor<2xi1>, tensor<1x1x3x2xf32>, tensor<f32>) -> tensor<1x1x3x2xf32>
  return %1 : tensor<1x1x3x2xf32>
}

// CHECK-LABEL: @compute_constant_matrices_matches
// CHECK: tfl.sub{{.*}}tensor<1x2x4x5xf32>
// CHECK: tfl.batch_matmul
func.func @compute_constant_matrices_matches(%arg0: tensor<2x3x4xf32>) -> tensor<2x3x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<2x4x5xf32>} : () -> tensor<2x4x5xf32>
  %1 = "tfl.batch_matmul"(%arg0, %0) {adj_x = false, adj_y = false} : (tensor<2x3x4xf32>, tensor<2x4x5xf32>) -> tensor<2x3x5xf32>
  return %1 : tensor<2x3x5xf32>
}

// CHECK-LABEL: @compute_constant_matrices_does_not_match
// CHECK-NOT: tfl.sub
// CHECK: tfl.batch_matmul
func.func @compute_constant_matrices_does_not_match(%arg0: tensor<2x3x4xf32>) -> tensor<2x3x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4x5xf32>} : () -> tensor<4x5xf32>
  %1 = "tfl.batch_matmul"(%arg0, %0) {adj_x = false, adj_y = false} : (tensor<2x3x4xf32>, tensor<4x5xf32>) -> tensor<2x3x5xf32>
  return %1 : tensor<2x3x5xf32>
}

// CHECK-LABEL: @dequantize_at_rank_4_matches
// CHECK: tfl.dequantize{{.*}}tensor<2x1x1x4xf32>
// CHECK: tfl.reshape
func.func @dequantize_at_rank_4_matches(%arg0: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_qconst"() {qtype = tensor<2x4x!quant.uniform<i8:f32, 0.5>>, value = dense<2> : tensor<2x4xi8>} : () -> tensor<2x4x!quant.uniform<i8:f32, 0.5>>
  %1 = "tfl.dequantize"(%0) : (tensor<2x4x!quant.uniform<i8:f32, 0.5>>) -> tensor<2x4xf32>
  %2 = "tfl.add"(%arg0, %1) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: @dequantize_at_rank_4_does_not_match
// CHECK: tfl.dequantize{{.*}}tensor<2x4xf32>
func.func @dequantize_at_rank_4_does_not_match(%arg0: tensor<2x4x!quant.uniform<i8:f32, 0.5>>) -> tensor<2x4xf32> {
  %0 = "tfl.dequantize"(%arg0) : (tensor<2x4x!quant.uniform<i8:f32, 0.5>>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @keep_reduced_axes_matches
// CHECK: tfl.mean{{.*}}keep_dims = true
// CHECK: tfl.reshape
func.func @keep_reduced_axes_matches(%arg0: tensor<1x3x4xf32>) -> tensor<1x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mean"(%arg0, %0) {keep_dims = false} : (tensor<1x3x4xf32>, tensor<1xi32>) -> tensor<1x3xf32>
  return %1 : tensor<1x3xf32>
}

// CHECK-LABEL: @keep_reduced_axes_does_not_match
// CHECK: tfl.mean
// CHECK-NOT: tfl.reshape
// CHECK: return
func.func @keep_reduced_axes_does_not_match(%arg0: tensor<1x3x4xf32>) -> tensor<1x3x1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mean"(%arg0, %0) {keep_dims = true} : (tensor<1x3x4xf32>, tensor<1xi32>) -> tensor<1x3x1xf32>
  return %1 : tensor<1x3x1xf32>
}

// CHECK-LABEL: @reshape_before_comparison_matches
// CHECK: tfl.reshape{{.*}}tensor<8xf32>
// CHECK: tfl.less
func.func @reshape_before_comparison_matches(%arg0: tensor<2x4xf32>) -> tensor<8xi1> {
  %0 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.less"(%arg0, %0) : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xi1>
  %2 = "tfl.pseudo_const"() {value = dense<8> : tensor<1xi32>} : () -> tensor<1xi32>
  %3 = "tfl.reshape"(%1, %2) : (tensor<2x4xi1>, tensor<1xi32>) -> tensor<8xi1>
  return %3 : tensor<8xi1>
}

// CHECK-LABEL: @reshape_before_comparison_does_not_match
// CHECK: tfl.less
// CHECK: tfl.reshape{{.*}}tensor<8xi1>
func.func @reshape_before_comparison_does_not_match(%arg0: tensor<2x4xf32>, %arg1: tensor<2x4xf32>) -> tensor<8xi1> {
  %0 = "tfl.less"(%arg0, %arg1) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xi1>
  %1 = "tfl.pseudo_const"() {value = dense<8> : tensor<1xi32>} : () -> tensor<1xi32>
  %2 = "tfl.reshape"(%0, %1) : (tensor<2x4xi1>, tensor<1xi32>) -> tensor<8xi1>
  return %2 : tensor<8xi1>
}

// CHECK-LABEL: @reshape_before_conjunction_matches
// CHECK: tfl.reshape{{.*}}tensor<2x1x1xi1>
// CHECK: tfl.reshape{{.*}}tensor<1x1x4xi1>
// CHECK: tfl.logical_and
func.func @reshape_before_conjunction_matches(%arg0: tensor<2x1xi1>, %arg1: tensor<1x4xi1>) -> tensor<2x1x4xi1> {
  %0 = "tfl.logical_and"(%arg0, %arg1) : (tensor<2x1xi1>, tensor<1x4xi1>) -> tensor<2x4xi1>
  %1 = "tfl.pseudo_const"() {value = dense<[2, 1, 4]> : tensor<3xi32>} : () -> tensor<3xi32>
  %2 = "tfl.reshape"(%0, %1) : (tensor<2x4xi1>, tensor<3xi32>) -> tensor<2x1x4xi1>
  return %2 : tensor<2x1x4xi1>
}

// CHECK-LABEL: @reshape_before_conjunction_does_not_match
// CHECK: tfl.logical_and
// CHECK: tfl.reshape{{.*}}tensor<8xi1>
func.func @reshape_before_conjunction_does_not_match(%arg0: tensor<2x1xi1>, %arg1: tensor<1x4xi1>) -> tensor<8xi1> {
  %0 = "tfl.logical_and"(%arg0, %arg1) : (tensor<2x1xi1>, tensor<1x4xi1>) -> tensor<2x4xi1>
  %1 = "tfl.pseudo_const"() {value = dense<8> : tensor<1xi32>} : () -> tensor<1xi32>
  %2 = "tfl.reshape"(%0, %1) : (tensor<2x4xi1>, tensor<1xi32>) -> tensor<8xi1>
  return %2 : tensor<8xi1>
}

// CHECK-LABEL: @route_comparison_through_float_matches
// CHECK: tfl.less
// CHECK: tfl.cast{{.*}}tensor<1x4xf32>
// CHECK: tfl.cast{{.*}}tensor<1x4xi1>
func.func @route_comparison_through_float_matches(%arg0: tensor<1x4xf32>, %arg1: tensor<1x4xf32>, %arg2: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.less"(%arg0, %0) : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xi1>
  %2 = "tfl.select_v2"(%1, %arg0, %arg1) : (tensor<1x4xi1>, tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  %3 = "tfl.select_v2"(%1, %2, %arg2) : (tensor<1x4xi1>, tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  return %3 : tensor<1x4xf32>
}

// CHECK-LABEL: @route_comparison_through_float_does_not_match
// CHECK-NOT: tfl.cast
// CHECK: tfl.select_v2
func.func @route_comparison_through_float_does_not_match(%arg0: tensor<1x4xf32>, %arg1: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %1 = "tfl.less"(%arg0, %0) : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xi1>
  %2 = "tfl.select_v2"(%1, %arg0, %arg1) : (tensor<1x4xi1>, tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  return %2 : tensor<1x4xf32>
}

// CHECK-LABEL: @reverse_to_gather_matches
// CHECK: dense<[2, 1, 0]>
// CHECK: tfl.gather
func.func @reverse_to_gather_matches(%arg0: tensor<1x3xf32>) -> tensor<1x3xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.reverse_v2"(%arg0, %0) : (tensor<1x3xf32>, tensor<1xi32>) -> tensor<1x3xf32>
  return %1 : tensor<1x3xf32>
}

// CHECK-LABEL: @reverse_to_gather_does_not_match
// CHECK: tfl.reverse_v2
func.func @reverse_to_gather_does_not_match(%arg0: tensor<1x3xf32>, %arg1: tensor<1xi32>) -> tensor<1x3xf32> {
  %0 = "tfl.reverse_v2"(%arg0, %arg1) : (tensor<1x3xf32>, tensor<1xi32>) -> tensor<1x3xf32>
  return %0 : tensor<1x3xf32>
}

// CHECK-LABEL: @constant_gather_nd_to_gather_matches
// CHECK-NOT: tfl.gather_nd
// CHECK: dense<[3, 0, 1]>
func.func @constant_gather_nd_to_gather_matches(%arg0: tensor<5x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[3], [0], [1]]> : tensor<3x1xi32>} : () -> tensor<3x1xi32>
  %1 = "tfl.gather_nd"(%arg0, %0) : (tensor<5x4xf32>, tensor<3x1xi32>) -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// CHECK-LABEL: @constant_gather_nd_to_gather_does_not_match
// CHECK: tfl.gather_nd
func.func @constant_gather_nd_to_gather_does_not_match(%arg0: tensor<5x4xf32>, %arg1: tensor<3x1xi32>) -> tensor<3x4xf32> {
  %0 = "tfl.gather_nd"(%arg0, %arg1) : (tensor<5x4xf32>, tensor<3x1xi32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// CHECK-LABEL: @hide_scalar_reshape_matches
// CHECK: tfl.squeeze
func.func @hide_scalar_reshape_matches(%arg0: tensor<1x1xf32>) -> tensor<f32> {
  %0 = "tfl.pseudo_const"() {value = dense<> : tensor<0xi32>} : () -> tensor<0xi32>
  %1 = "tfl.reshape"(%arg0, %0) : (tensor<1x1xf32>, tensor<0xi32>) -> tensor<f32>
  return %1 : tensor<f32>
}

// CHECK-LABEL: @hide_scalar_reshape_does_not_match
// CHECK: tfl.reshape
func.func @hide_scalar_reshape_does_not_match(%arg0: tensor<1x1xf32>) -> tensor<1xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.reshape"(%arg0, %0) : (tensor<1x1xf32>, tensor<1xi32>) -> tensor<1xf32>
  return %1 : tensor<1xf32>
}

// CHECK-LABEL: @relu_0_to_1_to_minimum_matches
// CHECK: tfl.relu
// CHECK: tfl.minimum
func.func @relu_0_to_1_to_minimum_matches(%arg0: tensor<1x3xf32>) -> tensor<1x3xf32> {
  %0 = "tfl.relu_0_to_1"(%arg0) : (tensor<1x3xf32>) -> tensor<1x3xf32>
  return %0 : tensor<1x3xf32>
}

// CHECK-LABEL: @relu_0_to_1_to_minimum_does_not_match
// CHECK: tfl.relu_0_to_1
func.func @relu_0_to_1_to_minimum_does_not_match(%arg0: tensor<1x3x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x3x!quant.uniform<i8:f32, 0.5>> {
  %0 = "tfl.relu_0_to_1"(%arg0) : (tensor<1x3x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x3x!quant.uniform<i8:f32, 0.5>>
  return %0 : tensor<1x3x!quant.uniform<i8:f32, 0.5>>
}

// VERSION-LABEL: @exceed_classic_version_matches
// VERSION: tfl.gather{{.*}}tfl.op_version = 2
func.func @exceed_classic_version_matches(%arg0: tensor<5x4xf32>, %arg1: tensor<3xi32>) -> tensor<3x4xf32> {
  %0 = "tfl.gather"(%arg0, %arg1) {axis = 0 : i32, batch_dims = 0 : i32} : (tensor<5x4xf32>, tensor<3xi32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// VERSION-LABEL: @exceed_classic_version_does_not_match
// VERSION-NOT: tfl.op_version
// VERSION: return
func.func @exceed_classic_version_does_not_match(%arg0: tensor<5x4x!quant.uniform<i8:f32, 0.5>>, %arg1: tensor<3xi32>) -> tensor<3x4x!quant.uniform<i8:f32, 0.5>> {
  %0 = "tfl.gather"(%arg0, %arg1) {axis = 0 : i32, batch_dims = 0 : i32} : (tensor<5x4x!quant.uniform<i8:f32, 0.5>>, tensor<3xi32>) -> tensor<3x4x!quant.uniform<i8:f32, 0.5>>
  return %0 : tensor<3x4x!quant.uniform<i8:f32, 0.5>>
}

// ISOLATE-LABEL: @isolate_from_classic_partition_matches
// ISOLATE: tfl.slice{{.*}}tfl.op_version = 3
// ISOLATE: tfl.sum
// ISOLATE: tfl.mul{{.*}}tfl.op_version = 4
func.func @isolate_from_classic_partition_matches(%arg0: tensor<4xf32>) -> tensor<f32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.sum"(%arg0, %0) {keep_dims = false} : (tensor<4xf32>, tensor<1xi32>) -> tensor<f32>
  return %1 : tensor<f32>
}

// ISOLATE-LABEL: @isolate_from_classic_partition_does_not_match
// ISOLATE-NOT: tfl.slice
// ISOLATE: tfl.abs
func.func @isolate_from_classic_partition_does_not_match(%arg0: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = "tfl.abs"(%arg0) : (tensor<?x4xf32>) -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}
