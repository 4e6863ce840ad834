// REQUIRES: stablehlo
// RUN: tac-translate %s --load-hardware=%data/matrix_unit.py --device-specs=MXU,CPU --output-mlir --quiet | FileCheck %s
// RUN: tac-opt %s --device-specs=CPU --tac-target-annotation --tac-get-op-cost | FileCheck %s --check-prefix=COST

// As JAX 0.10.2 exports a convolution, a mean and a loop of products.
// CHECK: stablehlo.convolution{{.*}}tac.device = "MXU"
// CHECK: stablehlo.reduce{{.*}}tac.device = "CPU"
// CHECK: stablehlo.while
// CHECK: stablehlo.dot_general{{.*}}tac.device = "MXU"
// CHECK: stablehlo.tanh{{.*}}tac.device = "CPU"
// 64 x 256 x 256 multiply-adds at 10,000 a microsecond, 393,216 bytes at 10,000, and the launch.
// COST: stablehlo.dot_general{{.*}}tac.cost = 4.5975
module @jit_net attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<64x3x32x32xf32>, %arg1: tensor<256x3x3x3xf32>, %arg2: tensor<256x256xf32>) -> (tensor<64x256xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {stride = [1, 1], pad = [[1, 1], [1, 1]], lhs_dilate = [1, 1], rhs_dilate = [1, 1], reverse = [false, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<64x3x32x32xf32>, tensor<256x3x3x3xf32>) -> tensor<64x256x32x32xf32>
    %1 = call @relu(%0) : (tensor<64x256x32x32xf32>) -> tensor<64x256x32x32xf32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %2 = stablehlo.reduce(%1 init: %cst) applies stablehlo.add across dimensions = [2, 3] : (tensor<64x256x32x32xf32>, tensor<f32>) -> tensor<64x256xf32>
    %cst_0 = stablehlo.constant dense<1.024000e+03> : tensor<f32>
    %3 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<64x256xf32>
    %4 = stablehlo.divide %2, %3 : tensor<64x256xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %5:3 = stablehlo.while(%iterArg = %arg2, %iterArg_1 = %c, %iterArg_2 = %4) : tensor<256x256xf32>, tensor<i32>, tensor<64x256xf32>
    cond {
      %c_3 = stablehlo.constant dense<3> : tensor<i32>
      %6 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %6 : tensor<i1>
    } do {
      %6 = func.call @closed_call(%iterArg, %iterArg_2) : (tensor<256x256xf32>, tensor<64x256xf32>) -> tensor<64x256xf32>
      %c_3 = stablehlo.constant dense<1> : tensor<i32>
      %7 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
      stablehlo.return %iterArg, %7, %6 : tensor<256x256xf32>, tensor<i32>, tensor<64x256xf32>
    }
    return %5#2 : tensor<64x256xf32>
  }
  func.func private @relu(%arg0: tensor<64x256x32x32xf32>) -> tensor<64x256x32x32xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<64x256x32x32xf32>
    %1 = stablehlo.maximum %arg0, %0 : tensor<64x256x32x32xf32>
    return %1 : tensor<64x256x32x32xf32>
  }
  func.func private @closed_call(%arg0: tensor<256x256xf32>, %arg1: tensor<64x256xf32>) -> tensor<64x256xf32> {
    %0 = stablehlo.dot_general %arg1, %arg0, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<64x256xf32>, tensor<256x256xf32>) -> tensor<64x256xf32>
    %1 = stablehlo.tanh %0 : tensor<64x256xf32>
    return %1 : tensor<64x256xf32>
  }
}

