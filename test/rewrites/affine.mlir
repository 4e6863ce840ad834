// RUN: tac-opt %s --tac-apply-rules='rules=fold_into_previous_layer,fold_into_next_layer,share_affine_result,separate_from_layer' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "fold_into_previous_layer_matches"
// CHECK: dense<2.000000e+00> : tensor<4x4xf32>
// CHECK: tfl.fully_connected
// CHECK-NOT: tfl.mul
func.func @fold_into_previous_layer_matches(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4x4xf32>} : () -> tensor<4x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %2 = "tfl.fully_connected"(%x, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<2x4xf32>, tensor<4x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %3 = "tfl.pseudo_const"() {value = dense<2.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %4 = "tfl.mul"(%2, %3) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return %4 : tensor<2x4xf32>
}

// CHECK-LABEL: "fold_into_previous_layer_does_not_match"
// CHECK: tfl.mul
// REMARK: fold_into_previous_layer does not match: a constant would be 1e+04
func.func @fold_into_previous_layer_does_not_match(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4x4xf32>} : () -> tensor<4x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %2 = "tfl.fully_connected"(%x, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<2x4xf32>, tensor<4x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %3 = "tfl.pseudo_const"() {value = dense<1.0e4> : tensor<4xf32>} : () -> tensor<4xf32>
  %4 = "tfl.mul"(%2, %3) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return %4 : tensor<2x4xf32>
}

// CHECK-LABEL: "fold_into_next_layer_matches"
// CHECK-NOT: tfl.add
// CHECK: dense<2.000000e+00> : tensor<4xf32>
// CHECK: "tfl.fully_connected"(%arg
func.func @fold_into_next_layer_matches(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.5> : tensor<4xf32>} : () -> tensor<4xf32>
  %1 = "tfl.add"(%x, %0) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %2 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4x4xf32>} : () -> tensor<4x4xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %4 = "tfl.fully_connected"(%1, %2, %3) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<2x4xf32>, tensor<4x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return %4 : tensor<2x4xf32>
}

// CHECK-LABEL: "fold_into_next_layer_does_not_match"
// CHECK: tfl.sub
// REMARK: fold_into_next_layer does not match: after folding, the offset multiplies the rounding error by 175
func.func @fold_into_next_layer_does_not_match(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<128.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %1 = "tfl.sub"(%x, %0) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %2 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4x4xf32>} : () -> tensor<4x4xf32>
  %3 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %4 = "tfl.fully_connected"(%1, %2, %3) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<2x4xf32>, tensor<4x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return %4 : tensor<2x4xf32>
}

// CHECK-LABEL: "share_affine_result_matches"
// CHECK: tfl.rsqrt
// CHECK: %[[AFFINE:.*]] = "tfl.add"
// CHECK: dense<5.000000e-01> : tensor<4x4xf32>
// CHECK: "tfl.fully_connected"(%[[AFFINE]]
func.func @share_affine_result_matches(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mean"(%x, %0) {keep_dims = true} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %2 = "tfl.sub"(%x, %1) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %3 = "tfl.mul"(%2, %2) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %4 = "tfl.mean"(%3, %0) {keep_dims = true} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %5 = "tfl.pseudo_const"() {value = dense<1.0e-5> : tensor<f32>} : () -> tensor<f32>
  %6 = "tfl.add"(%4, %5) {fused_activation_function = "NONE"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %7 = "tfl.rsqrt"(%6) : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %8 = "tfl.mul"(%2, %7) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %9 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4x4xf32>} : () -> tensor<4x4xf32>
  %10 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %11 = "tfl.fully_connected"(%8, %9, %10) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<2x4xf32>, tensor<4x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %12 = "tfl.pseudo_const"() {value = dense<2.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %13 = "tfl.mul"(%8, %12) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %14 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %15 = "tfl.add"(%13, %14) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %16 = "tfl.add"(%11, %15) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %16 : tensor<2x4xf32>
}

// CHECK-LABEL: "share_affine_result_does_not_match"
// CHECK: tfl.fully_connected
// CHECK: tfl.mul
// REMARK: share_affine_result does not match: the op does not complete a finite scale and offset with no zero factor
func.func @share_affine_result_does_not_match(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.mean"(%x, %0) {keep_dims = true} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %2 = "tfl.sub"(%x, %1) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %3 = "tfl.mul"(%2, %2) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %4 = "tfl.mean"(%3, %0) {keep_dims = true} : (tensor<2x4xf32>, tensor<1xi32>) -> tensor<2x1xf32>
  %5 = "tfl.pseudo_const"() {value = dense<1.0e-5> : tensor<f32>} : () -> tensor<f32>
  %6 = "tfl.add"(%4, %5) {fused_activation_function = "NONE"} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
  %7 = "tfl.rsqrt"(%6) : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %8 = "tfl.mul"(%2, %7) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %9 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4x4xf32>} : () -> tensor<4x4xf32>
  %10 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %11 = "tfl.fully_connected"(%8, %9, %10) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<2x4xf32>, tensor<4x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %12 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %13 = "tfl.mul"(%8, %12) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %14 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<4xf32>} : () -> tensor<4xf32>
  %15 = "tfl.add"(%13, %14) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %16 = "tfl.add"(%11, %15) {fused_activation_function = "NONE"} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %16 : tensor<2x4xf32>
}

// CHECK-LABEL: "separate_from_layer_matches"
// CHECK: tfl.neg
// CHECK-NEXT: tfl.mul
// CHECK-NEXT: tfl.neg
// CHECK-NEXT: tfl.relu6
func.func @separate_from_layer_matches(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.5> : tensor<4x4xf32>} : () -> tensor<4x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<100.0> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.batch_matmul"(%x, %0) {adj_x = false, adj_y = false} : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
  %3 = "tfl.mul"(%2, %1) {fused_activation_function = "RELU6"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  return %3 : tensor<2x4xf32>
}

// CHECK-LABEL: "separate_from_layer_does_not_match"
// CHECK: tfl.batch_matmul
// CHECK-NEXT: tfl.mul
func.func @separate_from_layer_does_not_match(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<0.5> : tensor<4x4xf32>} : () -> tensor<4x4xf32>
  %1 = "tfl.pseudo_const"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
  %2 = "tfl.batch_matmul"(%x, %0) {adj_x = false, adj_y = false} : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
  %3 = "tfl.mul"(%2, %1) {fused_activation_function = "RELU6"} : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x4xf32>
  return %3 : tensor<2x4xf32>
}
