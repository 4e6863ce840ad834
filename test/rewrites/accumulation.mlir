// RUN: tac-opt %s --tac-apply-rules='rules=split_long_weighted_sum,split_vocabulary_projection' \
// RUN:   --mlir-print-op-generic --mlir-elide-elementsattrs-if-larger=16 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "split_long_weighted_sum_matches"
// CHECK: tfl.batch_matmul{{.*}}(tensor<1x320xf32>, tensor<320x4xf32>)
// CHECK: tfl.batch_matmul{{.*}}(tensor<1x320xf32>, tensor<320x4xf32>)
// CHECK: tfl.batch_matmul{{.*}}(tensor<1x320xf32>, tensor<320x4xf32>)
// CHECK: tfl.add
func.func private @split_long_weighted_sum_matches(%x: tensor<1x960xf32>, %y: tensor<960x4xf32>) -> tensor<1x4xf32> {
  %0 = "tfl.softmax"(%x) {beta = 1.0 : f32} : (tensor<1x960xf32>) -> tensor<1x960xf32>
  %1 = "tfl.batch_matmul"(%0, %y) {adj_x = false, adj_y = false} : (tensor<1x960xf32>, tensor<960x4xf32>) -> tensor<1x4xf32>
  return %1 : tensor<1x4xf32>
}

// CHECK-LABEL: "split_long_weighted_sum_does_not_match"
// CHECK: "tfl.batch_matmul"
// REMARK: split_long_weighted_sum does not match: the sum has only 64 terms
func.func private @split_long_weighted_sum_does_not_match(%x: tensor<1x64xf32>, %y: tensor<64x4xf32>) -> tensor<1x4xf32> {
  %0 = "tfl.softmax"(%x) {beta = 1.0 : f32} : (tensor<1x64xf32>) -> tensor<1x64xf32>
  %1 = "tfl.batch_matmul"(%0, %y) {adj_x = false, adj_y = false} : (tensor<1x64xf32>, tensor<64x4xf32>) -> tensor<1x4xf32>
  return %1 : tensor<1x4xf32>
}

// CHECK-LABEL: "split_vocabulary_projection_matches"
// CHECK-COUNT-4: "tfl.fully_connected"{{.*}}tensor<8192x128xf32>
// CHECK-COUNT-3: tfl.add
func.func @split_vocabulary_projection_matches(%x: tensor<1x512xf32>) -> tensor<1x8192xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<8192x512xf32>} : () -> tensor<8192x512xf32>
  %1 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<8192xf32>} : () -> tensor<8192xf32>
  %2 = "tfl.fully_connected"(%x, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x512xf32>, tensor<8192x512xf32>, tensor<8192xf32>) -> tensor<1x8192xf32>
  return %2 : tensor<1x8192xf32>
}

// CHECK-LABEL: "split_vocabulary_projection_does_not_match"
// CHECK: tfl.fully_connected
// REMARK: split_vocabulary_projection does not match: the weights are 10 by 512
func.func private @split_vocabulary_projection_does_not_match(%x: tensor<1x512xf32>) -> tensor<1x10xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<10x512xf32>} : () -> tensor<10x512xf32>
  %1 = "tfl.pseudo_const"() {value = dense<0.0> : tensor<10xf32>} : () -> tensor<10xf32>
  %2 = "tfl.fully_connected"(%x, %0, %1) {fused_activation_function = "NONE", keep_num_dims = true, weights_format = "DEFAULT"} : (tensor<1x512xf32>, tensor<10x512xf32>, tensor<10xf32>) -> tensor<1x10xf32>
  return %2 : tensor<1x10xf32>
}
