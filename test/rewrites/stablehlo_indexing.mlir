// RUN: tac-opt %s --tac-apply-rules=rules=stablehlo_gather_to_tfl,stablehlo_scatter_to_update_slice,stablehlo_scatter_to_select --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

// CHECK-LABEL: "stablehlo_gather_to_tfl_matches"
// CHECK: tfl.maximum
// CHECK: tfl.minimum
// CHECK: tfl.gather
func.func @stablehlo_gather_to_tfl_matches(%x: tensor<8x4xf32>, %i: tensor<3x1xi32>) -> tensor<3x4xf32> {
  %r = "tfl_opaque.stablehlo_gather"(%x, %i) {collapsed_slice_dims = array<i64: 0>, index_vector_dim = 1 : i64, offset_dims = array<i64: 1>, slice_sizes = array<i64: 1, 4>, start_index_map = array<i64: 0>} : (tensor<8x4xf32>, tensor<3x1xi32>) -> tensor<3x4xf32>
  return %r : tensor<3x4xf32>
}

// CHECK-LABEL: "stablehlo_gather_to_tfl_does_not_match"
// CHECK: stablehlo_gather
// REMARK-DAG: stablehlo_gather_to_tfl does not match: a shape is dynamic
func.func @stablehlo_gather_to_tfl_does_not_match(%x: tensor<?x4xf32>, %i: tensor<3x1xi32>) -> tensor<3x4xf32> {
  %r = "tfl_opaque.stablehlo_gather"(%x, %i) {collapsed_slice_dims = array<i64: 0>, index_vector_dim = 1 : i64, offset_dims = array<i64: 1>, slice_sizes = array<i64: 1, 4>, start_index_map = array<i64: 0>} : (tensor<?x4xf32>, tensor<3x1xi32>) -> tensor<3x4xf32>
  return %r : tensor<3x4xf32>
}

// CHECK-LABEL: "stablehlo_scatter_to_update_slice_matches"
// CHECK: tfl.add
// CHECK: tfl.select_v2
// CHECK: tfl.dynamic_update_slice
func.func @stablehlo_scatter_to_update_slice_matches(%x: tensor<8x4xf32>, %i: tensor<1x1xi32>, %u: tensor<1x4xf32>) -> tensor<8x4xf32> {
  %r = "tfl_opaque.stablehlo_scatter"(%x, %i, %u) {index_vector_dim = 1 : i64, inserted_window_dims = array<i64: 0>, scatter_dims_to_operand_dims = array<i64: 0>, update_computation_subgraph = @add, update_window_dims = array<i64: 1>} : (tensor<8x4xf32>, tensor<1x1xi32>, tensor<1x4xf32>) -> tensor<8x4xf32>
  return %r : tensor<8x4xf32>
}

// CHECK-LABEL: "stablehlo_scatter_to_update_slice_does_not_match"
// CHECK: tfl.select_v2
// CHECK-NOT: tfl.dynamic_update_slice
func.func @stablehlo_scatter_to_update_slice_does_not_match(%x: tensor<8x4xf32>, %i: tensor<3x1xi32>, %u: tensor<3x4xf32>) -> tensor<8x4xf32> {
  %r = "tfl_opaque.stablehlo_scatter"(%x, %i, %u) {index_vector_dim = 1 : i64, inserted_window_dims = array<i64: 0>, scatter_dims_to_operand_dims = array<i64: 0>, update_computation_subgraph = @add, update_window_dims = array<i64: 1>} : (tensor<8x4xf32>, tensor<3x1xi32>, tensor<3x4xf32>) -> tensor<8x4xf32>
  return %r : tensor<8x4xf32>
}

// CHECK-LABEL: "stablehlo_scatter_to_select_matches"
// CHECK: tfl.sum
// CHECK: tfl.gather
// CHECK: tfl.select_v2
func.func @stablehlo_scatter_to_select_matches(%x: tensor<8x4xf32>, %i: tensor<3x1xi32>, %u: tensor<3x4xf32>) -> tensor<8x4xf32> {
  %r = "tfl_opaque.stablehlo_scatter"(%x, %i, %u) {index_vector_dim = 1 : i64, inserted_window_dims = array<i64: 0>, scatter_dims_to_operand_dims = array<i64: 0>, update_computation_subgraph = @add, update_window_dims = array<i64: 1>} : (tensor<8x4xf32>, tensor<3x1xi32>, tensor<3x4xf32>) -> tensor<8x4xf32>
  return %r : tensor<8x4xf32>
}

// CHECK-LABEL: "stablehlo_scatter_to_select_does_not_match"
// CHECK: stablehlo_scatter
// REMARK-DAG: stablehlo_scatter_to_select does not match: no tfl op combines f32 elements by subtract
func.func @stablehlo_scatter_to_select_does_not_match(%x: tensor<8x4xf32>, %i: tensor<3x1xi32>, %u: tensor<3x4xf32>) -> tensor<8x4xf32> {
  %r = "tfl_opaque.stablehlo_scatter"(%x, %i, %u) {index_vector_dim = 1 : i64, inserted_window_dims = array<i64: 0>, scatter_dims_to_operand_dims = array<i64: 0>, update_computation_subgraph = @subtract, update_window_dims = array<i64: 1>} : (tensor<8x4xf32>, tensor<3x1xi32>, tensor<3x4xf32>) -> tensor<8x4xf32>
  return %r : tensor<8x4xf32>
}

func.func private @add(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
  %r = "tfl_opaque.stablehlo_add"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}

func.func private @subtract(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
  %r = "tfl_opaque.stablehlo_subtract"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}
