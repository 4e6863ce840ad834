// REQUIRES: linalg
// RUN: tac-translate %s --load-hardware=%data/matrix_unit.py --device-specs=MXU,CPU --output-mlir --quiet | FileCheck %s
// RUN: tac-opt %s --device-specs=CPU --tac-target-annotation --tac-get-op-cost | FileCheck %s --check-prefix=COST

// CHECK-LABEL: @tensors
// CHECK: linalg.matmul{{.*}}tac.device = "MXU"
// CHECK: linalg.generic{{.*}}tac.device = "CPU"
// The region is the op's formula, and holds nothing to place.
// CHECK: arith.addf %{{[a-z_0-9]*}}, %{{[a-z_0-9]*}} : f32
// 100 x 200 x 100 multiply-adds at 10,000 a microsecond, 240,000 bytes at 10,000, and the launch.
// COST: linalg.matmul{{.*}}tac.cost = 2.250000e+02
// 8 x 8 x 16 results of 27 multiply-adds each.
// COST: linalg.conv_2d_nhwc_hwcf{{.*}}tac.cost = 4.8768
!m = tensor<100x100xf32>
#same = affine_map<(i, j) -> (i, j)>
func.func @tensors(%a: tensor<100x200xf32>, %b: tensor<200x100xf32>) -> !m {
  %empty = tensor.empty() : !m
  %0 = linalg.matmul ins(%a, %b : tensor<100x200xf32>, tensor<200x100xf32>) outs(%empty : !m) -> !m
  %1 = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]} ins(%0 : !m) outs(%empty : !m) {
  ^bb0(%in: f32, %out: f32):
    %2 = arith.addf %in, %in : f32
    linalg.yield %2 : f32
  } -> !m
  return %1 : !m
}

func.func @convolution(%x: tensor<1x10x10x3xf32>, %w: tensor<3x3x3x16xf32>, %y: tensor<1x8x8x16xf32>) -> tensor<1x8x8x16xf32> {
  %0 = linalg.conv_2d_nhwc_hwcf ins(%x, %w : tensor<1x10x10x3xf32>, tensor<3x3x3x16xf32>) outs(%y : tensor<1x8x8x16xf32>) -> tensor<1x8x8x16xf32>
  return %0 : tensor<1x8x8x16xf32>
}

// On buffers the ops have no results, and must all stay, in order.
// CHECK-LABEL: @buffers
// CHECK: linalg.matmul{{.*}}tac.device = "MXU"
// CHECK: linalg.exp{{.*}}tac.device = "CPU"
// CHECK: linalg.matmul
!b = memref<100x100xf32>
func.func @buffers(%a: !b, %b: !b) {
  linalg.matmul ins(%a, %a : !b, !b) outs(%b : !b)
  linalg.exp ins(%b : !b) outs(%a : !b)
  linalg.matmul ins(%a, %a : !b, !b) outs(%b : !b)
  return
}

// A generic op is priced from its iteration space and body, so this one costs what the first matmul does.
// COST-LABEL: @generic_product
// COST: tac.cost = 2.250000e+02
func.func @generic_product(%a: tensor<100x200xf32>, %b: tensor<200x100xf32>, %c: !m) -> !m {
  %0 = linalg.generic {
    indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>],
    iterator_types = ["parallel", "parallel", "reduction"]
  } ins(%a, %b : tensor<100x200xf32>, tensor<200x100xf32>) outs(%c : !m) {
  ^bb0(%left: f32, %right: f32, %sum: f32):
    %1 = arith.mulf %left, %right : f32
    %2 = arith.addf %sum, %1 : f32
    linalg.yield %2 : f32
  } -> !m
  return %0 : !m
}
