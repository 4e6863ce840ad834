// RUN: tac-opt %s --tac-apply-rules=rules=arg_max_on_inner_axis,arg_min_to_arg_max,top_k_at_rank_4,pad_top_k,raise_top_k_keys,top_k_by_counting,top_k_by_rounds 2> %t.remarks > %t.mlir
// RUN: cat %t.mlir %t.remarks | FileCheck %s

// CHECK-LABEL: @arg_max_on_inner_axis_matches
// CHECK: tfl.transpose{{.*}}tensor<1x1x19x1048576xf32>
// CHECK: tfl.arg_max{{.*}}tensor<1x1x1048576xi32>
func.func @arg_max_on_inner_axis_matches(%arg0: tensor<1x1024x1024x19xf32>) -> tensor<1x1024x1024xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.arg_max"(%arg0, %0) : (tensor<1x1024x1024x19xf32>, tensor<i32>) -> tensor<1x1024x1024xi32>
  return %1 : tensor<1x1024x1024xi32>
}

// CHECK-LABEL: @arg_max_on_inner_axis_does_not_match
// CHECK: tfl.arg_max
func.func @arg_max_on_inner_axis_does_not_match(%arg0: tensor<3x5xf32>, %arg1: tensor<i32>) -> tensor<?xi32> {
  %0 = "tfl.arg_max"(%arg0, %arg1) : (tensor<3x5xf32>, tensor<i32>) -> tensor<?xi32>
  return %0 : tensor<?xi32>
}

// CHECK-LABEL: @arg_min_to_arg_max_matches
// CHECK: tfl.neg{{.*}}tensor<3x5xf32>
// CHECK: tfl.arg_max{{.*}}tensor<3xi32>
func.func @arg_min_to_arg_max_matches(%arg0: tensor<3x5xf32>) -> tensor<3xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.arg_min"(%arg0, %0) : (tensor<3x5xf32>, tensor<i32>) -> tensor<3xi32>
  return %1 : tensor<3xi32>
}

// CHECK-LABEL: @arg_min_to_arg_max_does_not_match
// CHECK: tfl.arg_min
func.func @arg_min_to_arg_max_does_not_match(%arg0: tensor<3x5xi8>) -> tensor<3xi32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.arg_min"(%arg0, %0) : (tensor<3x5xi8>, tensor<i32>) -> tensor<3xi32>
  return %1 : tensor<3xi32>
}

// CHECK-LABEL: @top_k_at_rank_4_matches
// CHECK: tfl.topk_v2{{.*}}tensor<1x1x8x3xf32>, tensor<1x1x8x3xi32>
func.func @top_k_at_rank_4_matches(%arg0: tensor<1x2x2x2x8xf32>) -> (tensor<1x2x2x2x3xf32>, tensor<1x2x2x2x3xi32>) {
  %0 = "tfl.pseudo_const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.topk_v2"(%arg0, %0) : (tensor<1x2x2x2x8xf32>, tensor<i32>) -> (tensor<1x2x2x2x3xf32>, tensor<1x2x2x2x3xi32>)
  return %1#0, %1#1 : tensor<1x2x2x2x3xf32>, tensor<1x2x2x2x3xi32>
}

// CHECK-LABEL: @top_k_at_rank_4_does_not_match
// CHECK: tfl.topk_v2
func.func @top_k_at_rank_4_does_not_match(%arg0: tensor<2x8xi8>) -> (tensor<2x3xi8>, tensor<2x3xi32>) {
  %0 = "tfl.pseudo_const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.topk_v2"(%arg0, %0) : (tensor<2x8xi8>, tensor<i32>) -> (tensor<2x3xi8>, tensor<2x3xi32>)
  return %1#0, %1#1 : tensor<2x3xi8>, tensor<2x3xi32>
}

// CHECK-LABEL: @pad_top_k_matches
// CHECK: tfl.logistic{{.*}}tensor<2x7xf32>
// CHECK: tfl.reduce_min{{.*}}tensor<2x1xf32>
// CHECK: tfl.concatenation{{.*}}tensor<2x8xf32>
// CHECK: tfl.topk_v2{{.*}}tensor<2x3xf32>, tensor<2x3xi32>
func.func @pad_top_k_matches(%arg0: tensor<2x7xf32>) -> (tensor<2x3xf32>, tensor<2x3xi32>) {
  %0 = "tfl.logistic"(%arg0) : (tensor<2x7xf32>) -> tensor<2x7xf32>
  %1 = "tfl.pseudo_const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %2:2 = "tfl.topk_v2"(%0, %1) : (tensor<2x7xf32>, tensor<i32>) -> (tensor<2x3xf32>, tensor<2x3xi32>)
  return %2#0, %2#1 : tensor<2x3xf32>, tensor<2x3xi32>
}

// CHECK-LABEL: @pad_top_k_does_not_match
// CHECK: tfl.topk_v2
func.func @pad_top_k_does_not_match(%arg0: tensor<4096xf32>) -> (tensor<100xf32>, tensor<100xi32>) {
  %0 = "tfl.logistic"(%arg0) : (tensor<4096xf32>) -> tensor<4096xf32>
  %1 = "tfl.pseudo_const"() {value = dense<100> : tensor<i32>} : () -> tensor<i32>
  %2:2 = "tfl.topk_v2"(%0, %1) : (tensor<4096xf32>, tensor<i32>) -> (tensor<100xf32>, tensor<100xi32>)
  return %2#0, %2#1 : tensor<100xf32>, tensor<100xi32>
}

// CHECK-LABEL: @raise_top_k_keys_matches
// CHECK: tfl.mul{{.*}}tensor<1x1x2x8xf32>
// CHECK: tfl.less{{.*}}tensor<1x1x2x8xi1>
// CHECK: tfl.select_v2{{.*}}tensor<1x1x2x8xf32>
// CHECK: tfl.reduce_min{{.*}}tensor<1x1x2x1xf32>
// CHECK: tfl.mul{{.*}}tensor<1x1x2x1xf32>
// CHECK: tfl.add{{.*}}tensor<1x1x2x1xf32>
// CHECK: tfl.maximum{{.*}}tensor<1x1x2x8xf32>
// CHECK: tfl.maximum{{.*}}tensor<1x1x2x8xf32>
// CHECK: tfl.topk_v2{{.*}}tensor<1x1x2x3xf32>, tensor<1x1x2x3xi32>
// CHECK: tfl.add{{.*}}tensor<1x1x2x3xi32>
// CHECK: tfl.gather{{.*}}tensor<1x1x6x1xf32>
func.func @raise_top_k_keys_matches(%arg0: tensor<2x8xf32>) -> (tensor<2x3xf32>, tensor<2x3xi32>) {
  %0 = "tfl.pseudo_const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.topk_v2"(%arg0, %0) : (tensor<2x8xf32>, tensor<i32>) -> (tensor<2x3xf32>, tensor<2x3xi32>)
  return %1#0, %1#1 : tensor<2x3xf32>, tensor<2x3xi32>
}

// CHECK-LABEL: @raise_top_k_keys_does_not_match
// CHECK: tfl.topk_v2
func.func @raise_top_k_keys_does_not_match(%arg0: tensor<4096xf32>) -> (tensor<100xf32>, tensor<100xi32>) {
  %0 = "tfl.logistic"(%arg0) : (tensor<4096xf32>) -> tensor<4096xf32>
  %1 = "tfl.pseudo_const"() {value = dense<100> : tensor<i32>} : () -> tensor<i32>
  %2:2 = "tfl.topk_v2"(%0, %1) : (tensor<4096xf32>, tensor<i32>) -> (tensor<100xf32>, tensor<100xi32>)
  return %2#0, %2#1 : tensor<100xf32>, tensor<100xi32>
}

// CHECK-LABEL: @top_k_by_counting_matches
// CHECK: tfl.equal{{.*}}tensor<1x2x7x7xi1>
// CHECK: tfl.cast{{.*}}tensor<1x2x7x7xi32>
// CHECK: tfl.mul{{.*}}tensor<1x2x7x7xi32>
// CHECK: tfl.less{{.*}}tensor<1x2x7x7xi1>
// CHECK: tfl.greater{{.*}}tensor<1x2x7x7xi1>
// CHECK: tfl.logical_or{{.*}}tensor<1x2x7x7xi1>
// CHECK: tfl.cast{{.*}}tensor<1x2x7x7xi32>
// CHECK: tfl.sum{{.*}}tensor<1x2x7x1xi32>
// CHECK: tfl.equal{{.*}}tensor<1x2x7x3xi1>
// CHECK: tfl.cast{{.*}}tensor<1x2x7x3xi32>
// CHECK: tfl.mul{{.*}}tensor<1x2x7x3xi32>
// CHECK: tfl.sum{{.*}}tensor<1x2x1x3xi32>
// CHECK: tfl.add{{.*}}tensor<1x1x2x3xi32>
// CHECK: tfl.gather{{.*}}tensor<1x1x6x1xi32>
func.func @top_k_by_counting_matches(%arg0: tensor<2x7xi32>) -> (tensor<2x3xi32>, tensor<2x3xi32>) {
  %0 = "tfl.pseudo_const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.topk_v2"(%arg0, %0) : (tensor<2x7xi32>, tensor<i32>) -> (tensor<2x3xi32>, tensor<2x3xi32>)
  return %1#0, %1#1 : tensor<2x3xi32>, tensor<2x3xi32>
}

// CHECK-LABEL: @top_k_by_counting_does_not_match
// CHECK: tfl.topk_v2
func.func @top_k_by_counting_does_not_match(%arg0: tensor<4096xi32>) -> (tensor<100xi32>, tensor<100xi32>) {
  %0 = "tfl.pseudo_const"() {value = dense<100> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.topk_v2"(%arg0, %0) : (tensor<4096xi32>, tensor<i32>) -> (tensor<100xi32>, tensor<100xi32>)
  return %1#0, %1#1 : tensor<100xi32>, tensor<100xi32>
}

// CHECK-LABEL: @top_k_by_rounds_matches
// CHECK: tfl.reduce_max{{.*}}tensor<1x1x1x1xi32>
// CHECK: tfl.equal{{.*}}tensor<1x1x4096x1xi1>
// CHECK: tfl.select_v2{{.*}}tensor<1x1x4096x1xi32>
// CHECK: tfl.reduce_min{{.*}}tensor<1x1x1x1xi32>
// CHECK: tfl.gather{{.*}}tensor<1x1x1x1xi32>
func.func @top_k_by_rounds_matches(%arg0: tensor<4096xi32>) -> (tensor<1xi32>, tensor<1xi32>) {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.topk_v2"(%arg0, %0) : (tensor<4096xi32>, tensor<i32>) -> (tensor<1xi32>, tensor<1xi32>)
  return %1#0, %1#1 : tensor<1xi32>, tensor<1xi32>
}

// CHECK-LABEL: @top_k_by_rounds_does_not_match
// CHECK: tfl.topk_v2
func.func @top_k_by_rounds_does_not_match(%arg0: tensor<4096xi32>) -> (tensor<100xi32>, tensor<100xi32>) {
  %0 = "tfl.pseudo_const"() {value = dense<100> : tensor<i32>} : () -> tensor<i32>
  %1:2 = "tfl.topk_v2"(%arg0, %0) : (tensor<4096xi32>, tensor<i32>) -> (tensor<100xi32>, tensor<100xi32>)
  return %1#0, %1#1 : tensor<100xi32>, tensor<100xi32>
}

// The remarks follow the module.
// CHECK-DAG: arg_max_on_inner_axis does not match: operand 1 (the axis) is not constant
// CHECK-DAG: arg_min_to_arg_max does not match: tfl.arg_min does not match the PDL pattern
// CHECK-DAG: top_k_at_rank_4 does not match: operand 0 has rank 2; the device supports rank 4
// CHECK-DAG: pad_top_k does not match: the last dimension of operand 0 is 4096, a multiple of 4
// CHECK-DAG: raise_top_k_keys does not match: operand 0 is above the lowest finite value
// CHECK-DAG: top_k_by_counting does not match: operand 0 needs 16777216 comparisons; the limit is 4194304
// CHECK-DAG: top_k_by_rounds does not match: operand 1 (k) is 100; the limit is 64
