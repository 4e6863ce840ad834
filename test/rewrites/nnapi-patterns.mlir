// RUN: tac-opt %s %reference --tac-device-transform-nnapi | FileCheck %s
// RUN: tac-opt %s %reference --tac-device-transform-nnapi --allow-approximate | FileCheck %s --check-prefix=APPROXIMATE

!v = tensor<3xf32>
// CHECK-LABEL: @squared_difference
// CHECK: %[[D:.*]] = {{"?}}tfl.sub
// CHECK: tfl.mul{{.*}}%[[D]], %[[D]]
func.func @squared_difference(%x: !v, %y: !v) -> !v {
  %0 = "tfl.squared_difference"(%x, %y) : (!v, !v) -> !v
  return %0 : !v
}

!coarse = !quant.uniform<i8:f32, 1.0>
!fine = !quant.uniform<i8:f32, 0.01>
// CHECK-LABEL: @mean_then_requantize
// CHECK: tfl.average_pool_2d{{.*}}filter_height = 2 : i32, filter_width = 3
// CHECK: tfl.reshape
// CHECK: tfl.quantize
func.func @mean_then_requantize(%x: tensor<1x2x3x4x!fine>) -> tensor<1x4x!coarse> {
  %axes = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.mean"(%x, %axes) {keep_dims = false} : (tensor<1x2x3x4x!fine>, tensor<2xi32>) -> tensor<1x4x!coarse>
  return %0 : tensor<1x4x!coarse>
}

// CHECK-LABEL: @rounding_at_a_coarser_scale_is_approximate
// CHECK: tfl.mean
// CHECK-NEXT: return
// APPROXIMATE-LABEL: @rounding_at_a_coarser_scale_is_approximate
// APPROXIMATE: tfl.average_pool_2d
func.func @rounding_at_a_coarser_scale_is_approximate(%x: tensor<1x2x3x4x!coarse>) -> tensor<1x4x!fine> {
  %axes = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.mean"(%x, %axes) {keep_dims = false} : (tensor<1x2x3x4x!coarse>, tensor<2xi32>) -> tensor<1x4x!fine>
  return %0 : tensor<1x4x!fine>
}
