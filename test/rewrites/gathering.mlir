// RUN: tac-opt %s --tac-apply-rules=rules=unbatch_gather,gather_to_slices,gather_nd_to_gather,flatten_embedding,one_hot_to_select,scatter_to_gather,scatter_to_sum 2> %t.remarks > %t.mlir
// RUN: cat %t.mlir %t.remarks | FileCheck %s --check-prefixes=CHECK,FIRST
// RUN: tac-opt %s --tac-apply-rules=rules=flatten_gather,embedding_to_gather 2> %t.remarks > %t.mlir
// RUN: cat %t.mlir %t.remarks | FileCheck %s --check-prefixes=CHECK,SECOND

// CHECK-LABEL: @unbatch_gather_matches
// FIRST: tfl.maximum{{.*}}tensor<1x2x1x1xi32>
// FIRST: tfl.minimum{{.*}}tensor<1x2x1x1xi32>
// FIRST: tfl.equal{{.*}}tensor<1x2x1x1xi1>
// FIRST: tfl.select_v2{{.*}}tensor<1x2x1x1xi32>
// FIRST: tfl.add{{.*}}tensor<1x2x1x1xi32>
// FIRST: tfl.gather{{.*}}tensor<1x1x2x1xf32>
func.func @unbatch_gather_matches(%arg0: tensor<2x3xf32>, %arg1: tensor<2x1xi32>) -> tensor<2x1xf32> {
  %0 = "tfl.gather"(%arg0, %arg1) {axis = 1 : i32, batch_dims = 1 : i32} : (tensor<2x3xf32>, tensor<2x1xi32>) -> tensor<2x1xf32>
  return %0 : tensor<2x1xf32>
}

// CHECK-LABEL: @unbatch_gather_does_not_match
// FIRST: tfl.gather
func.func @unbatch_gather_does_not_match(%arg0: tensor<?x?xf32>, %arg1: tensor<2xi32>) -> tensor<2x?xf32> {
  %0 = "tfl.gather"(%arg0, %arg1) {axis = 0 : i32, batch_dims = 0 : i32} : (tensor<?x?xf32>, tensor<2xi32>) -> tensor<2x?xf32>
  return %0 : tensor<2x?xf32>
}

// CHECK-LABEL: @gather_to_slices_matches
// FIRST: tfl.slice{{.*}}tensor<2x4xf32>
// FIRST: tfl.slice{{.*}}tensor<1x4xf32>
// FIRST: tfl.concatenation{{.*}}tensor<3x4xf32>
func.func @gather_to_slices_matches(%arg0: tensor<8x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 1, 5]> : tensor<3xi32>} : () -> tensor<3xi32>
  %1 = "tfl.gather"(%arg0, %0) {axis = 0 : i32, batch_dims = 0 : i32} : (tensor<8x4xf32>, tensor<3xi32>) -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// CHECK-LABEL: @gather_to_slices_does_not_match
// FIRST: tfl.gather
func.func @gather_to_slices_does_not_match(%arg0: tensor<8x4xf32>) -> tensor<2x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[0, 8]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.gather"(%arg0, %0) {axis = 0 : i32, batch_dims = 0 : i32} : (tensor<8x4xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}

// CHECK-LABEL: @gather_nd_to_gather_matches
// FIRST: tfl.maximum{{.*}}tensor<1x1x6x2xi32>
// FIRST: tfl.minimum{{.*}}tensor<1x1x6x2xi32>
// FIRST: tfl.equal{{.*}}tensor<1x1x6x2xi1>
// FIRST: tfl.reduce_all{{.*}}tensor<1x1x6x1xi1>
// FIRST: tfl.mul{{.*}}tensor<1x1x6x2xi32>
// FIRST: tfl.sum{{.*}}tensor<1x1x6x1xi32>
// FIRST: tfl.select_v2{{.*}}tensor<1x1x6x1xi32>
// FIRST: tfl.gather{{.*}}tensor<1x1x6x4xf32>
func.func @gather_nd_to_gather_matches(%arg0: tensor<3x5x4xf32>, %arg1: tensor<6x2xi32>) -> tensor<6x4xf32> {
  %0 = "tfl.gather_nd"(%arg0, %arg1) : (tensor<3x5x4xf32>, tensor<6x2xi32>) -> tensor<6x4xf32>
  return %0 : tensor<6x4xf32>
}

// CHECK-LABEL: @gather_nd_to_gather_does_not_match
// FIRST: tfl.gather_nd
func.func @gather_nd_to_gather_does_not_match(%arg0: tensor<3x5x4xf32>) -> tensor<1x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[0, 5]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %1 = "tfl.gather_nd"(%arg0, %0) : (tensor<3x5x4xf32>, tensor<1x2xi32>) -> tensor<1x4xf32>
  return %1 : tensor<1x4xf32>
}

// CHECK-LABEL: @flatten_embedding_matches
// FIRST: tfl.embedding_lookup{{.*}}tensor<3x4xf32>
// FIRST: tfl.reshape{{.*}}tensor<3x2x2xf32>
func.func @flatten_embedding_matches(%arg0: tensor<3xi32>) -> tensor<3x2x2xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<8x2x2xf32>} : () -> tensor<8x2x2xf32>
  %1 = "tfl.embedding_lookup"(%arg0, %0) : (tensor<3xi32>, tensor<8x2x2xf32>) -> tensor<3x2x2xf32>
  return %1 : tensor<3x2x2xf32>
}

// CHECK-LABEL: @flatten_embedding_does_not_match
// FIRST: tfl.embedding_lookup
func.func @flatten_embedding_does_not_match(%arg0: tensor<3xi32>) -> tensor<3x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : tensor<8x4xf32>} : () -> tensor<8x4xf32>
  %1 = "tfl.embedding_lookup"(%arg0, %0) : (tensor<3xi32>, tensor<8x4xf32>) -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// CHECK-LABEL: @one_hot_to_select_matches
// FIRST: tfl.equal{{.*}}tensor<1x1x3x5xi1>
// FIRST: tfl.select_v2{{.*}}tensor<3x5xf32>
func.func @one_hot_to_select_matches(%arg0: tensor<3xi32>, %arg1: tensor<f32>, %arg2: tensor<f32>) -> tensor<3x5xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<5> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.one_hot"(%arg0, %0, %arg1, %arg2) {axis = -1 : i32} : (tensor<3xi32>, tensor<i32>, tensor<f32>, tensor<f32>) -> tensor<3x5xf32>
  return %1 : tensor<3x5xf32>
}

// CHECK-LABEL: @one_hot_to_select_does_not_match
// FIRST: tfl.one_hot
func.func @one_hot_to_select_does_not_match(%arg0: tensor<3xi32>, %arg1: tensor<i32>, %arg2: tensor<f32>, %arg3: tensor<f32>) -> tensor<3x?xf32> {
  %0 = "tfl.one_hot"(%arg0, %arg1, %arg2, %arg3) {axis = -1 : i32} : (tensor<3xi32>, tensor<i32>, tensor<f32>, tensor<f32>) -> tensor<3x?xf32>
  return %0 : tensor<3x?xf32>
}

// CHECK-LABEL: @scatter_to_gather_matches
// FIRST: tfl.add{{.*}}tensor<1x1x2x4xf32>
// FIRST: tfl.concatenation{{.*}}tensor<1x1x3x4xf32>
// FIRST: tfl.gather{{.*}}tensor<1x1x5x4xf32>
func.func @scatter_to_gather_matches(%arg0: tensor<2x4xf32>) -> tensor<5x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[1], [3]]> : tensor<2x1xi32>} : () -> tensor<2x1xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[5, 4]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.scatter_nd"(%0, %arg0, %1) : (tensor<2x1xi32>, tensor<2x4xf32>, tensor<2xi32>) -> tensor<5x4xf32>
  return %2 : tensor<5x4xf32>
}

// CHECK-LABEL: @scatter_to_gather_does_not_match
// FIRST: tfl.scatter_nd
func.func @scatter_to_gather_does_not_match(%arg0: tensor<2x4xf32>) -> tensor<5x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[[1], [5]]> : tensor<2x1xi32>} : () -> tensor<2x1xi32>
  %1 = "tfl.pseudo_const"() {value = dense<[5, 4]> : tensor<2xi32>} : () -> tensor<2xi32>
  %2 = "tfl.scatter_nd"(%0, %arg0, %1) : (tensor<2x1xi32>, tensor<2x4xf32>, tensor<2xi32>) -> tensor<5x4xf32>
  return %2 : tensor<5x4xf32>
}

// CHECK-LABEL: @scatter_to_sum_matches
// FIRST: tfl.gather{{.*}}tensor<1x2x1x1xi32>
// FIRST: tfl.equal{{.*}}tensor<1x5x2x1xi1>
// FIRST: tfl.select_v2{{.*}}tensor<1x5x2x4xf32>
// FIRST: tfl.sum{{.*}}tensor<1x5x1x4xf32>
func.func @scatter_to_sum_matches(%arg0: tensor<2x1xi32>, %arg1: tensor<2x4xf32>) -> tensor<5x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[5, 4]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.scatter_nd"(%arg0, %arg1, %0) : (tensor<2x1xi32>, tensor<2x4xf32>, tensor<2xi32>) -> tensor<5x4xf32>
  return %1 : tensor<5x4xf32>
}

// CHECK-LABEL: @scatter_to_sum_does_not_match
// FIRST: tfl.scatter_nd
func.func @scatter_to_sum_does_not_match(%arg0: tensor<2x1xi32>, %arg1: tensor<2x4xf32>) -> tensor<1000000x4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<[1000000, 4]> : tensor<2xi32>} : () -> tensor<2xi32>
  %1 = "tfl.scatter_nd"(%arg0, %arg1, %0) : (tensor<2x1xi32>, tensor<2x4xf32>, tensor<2xi32>) -> tensor<1000000x4xf32>
  return %1 : tensor<1000000x4xf32>
}

// CHECK-LABEL: @flatten_gather_matches
// SECOND: tfl.maximum{{.*}}tensor<6xi64>
// SECOND: tfl.minimum{{.*}}tensor<6xi64>
// SECOND: tfl.cast{{.*}}tensor<6xi32>
// SECOND: tfl.gather{{.*}}tensor<6x4xf32>
func.func @flatten_gather_matches(%arg0: tensor<8x4xf32>, %arg1: tensor<2x3xi64>) -> tensor<2x3x4xf32> {
  %0 = "tfl.gather"(%arg0, %arg1) {axis = 0 : i32, batch_dims = 0 : i32} : (tensor<8x4xf32>, tensor<2x3xi64>) -> tensor<2x3x4xf32>
  return %0 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @flatten_gather_does_not_match
// SECOND: tfl.gather
func.func @flatten_gather_does_not_match(%arg0: tensor<8x4xf32>, %arg1: tensor<?x?xi32>) -> tensor<?x?x4xf32> {
  %0 = "tfl.gather"(%arg0, %arg1) {axis = 0 : i32, batch_dims = 0 : i32} : (tensor<8x4xf32>, tensor<?x?xi32>) -> tensor<?x?x4xf32>
  return %0 : tensor<?x?x4xf32>
}

// CHECK-LABEL: @embedding_to_gather_matches
// SECOND: tfl.gather{{.*}}tensor<3x4xf32>
func.func @embedding_to_gather_matches(%arg0: tensor<3xi32>, %arg1: tensor<8x4xf32>) -> tensor<3x4xf32> {
  %0 = "tfl.embedding_lookup"(%arg0, %arg1) : (tensor<3xi32>, tensor<8x4xf32>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// CHECK-LABEL: @embedding_to_gather_does_not_match
// SECOND: tfl.embedding_lookup
func.func @embedding_to_gather_does_not_match(%arg0: tensor<3xi32>, %arg1: tensor<8x4x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<3x4xf32> {
  %0 = "tfl.embedding_lookup"(%arg0, %arg1) : (tensor<3xi32>, tensor<8x4x!quant.uniform<i8:f32, 0.5:3>>) -> tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}

// The remarks follow the module.
// FIRST-DAG: unbatch_gather does not match: a shape is dynamic or empty: [?,?]
// FIRST-DAG: gather_to_slices does not match: the constant index 8 is out of range for size 8
// FIRST-DAG: gather_nd_to_gather does not match: the constant index 5 is out of range for size (3, 5)
// FIRST-DAG: flatten_embedding does not match: operand 1 (the table) has rank 2; expected at least 3
// FIRST-DAG: one_hot_to_select does not match: operand 1 (the depth) is not constant
// FIRST-DAG: scatter_to_gather does not match: the constant index 5 is out of range for size (5,)
// FIRST-DAG: scatter_to_sum does not match: the selection would have 8000000 elements; the limit is 4194304
// SECOND-DAG: flatten_gather does not match: the result has the empty or dynamic shape [?,?,4]; one dimension may be unknown
// SECOND-DAG: embedding_to_gather does not match: operand 1 (the table) has zero point 3; expected 0
