// REQUIRES: tosa, linalg, scf
// RUN: tac-opt %s --load-hardware=%data/matrix_unit.py --device-specs=MXU,CPU --split-input-file --tac-target-annotation --tac-raise-target-subgraphs > %t
// RUN: FileCheck %s < %t
// RUN: tac-opt %t --split-input-file --pass-pipeline='builtin.module(func.func(tosa-to-linalg-named))' | FileCheck %s --check-prefix=LOWERED

// Zero points and shapes stay constants.
// CHECK: func.func private @func_0_MXU_FLOAT(%arg0: tensor<1x8x8xf32>) ->
// CHECK-NEXT: tosa.const
// CHECK: func.func private @func_1_CPU_FLOAT(%arg0: tensor<1x8x8xf32>) ->
// CHECK-NEXT: tosa.const_shape
// LOWERED: linalg.batch_matmul
!m = tensor<1x8x8xf32>
func.func @constants(%x: !m) -> tensor<64xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %shape = tosa.const_shape {values = dense<64> : tensor<1xindex>} : () -> !tosa.shape<1>
  %0 = "tosa.matmul"(%x, %x, %zero, %zero) : (!m, !m, tensor<1xf32>, tensor<1xf32>) -> !m
  %1 = tosa.reshape %0, %shape : (!m, !tosa.shape<1>) -> tensor<64xf32>
  return %1 : tensor<64xf32>
}

// -----

// A stack buffer and its views stay in the function that allocates it.
// CHECK-LABEL: @stack
// CHECK-NEXT: memref.alloca
// CHECK-NEXT: memref.expand_shape
// CHECK-NEXT: call @func_0_MXU_FLOAT({{.*}}) -> ()
// CHECK-NEXT: call @func_1_CPU_FLOAT({{.*}}) -> ()
!b = memref<8x8xf32>
func.func @stack(%x: !b) {
  %flat = memref.alloca() : memref<64xf32>
  %view = memref.expand_shape %flat [[0, 1]] output_shape [8, 8] : memref<64xf32> into !b
  linalg.matmul ins(%x, %x : !b, !b) outs(%view : !b)
  memref.copy %view, %x : !b to !b
  return
}

// -----

// An op that reads a buffer keeps its order among the ops that write it, though its result is a tensor.
// CHECK-LABEL: @reads_a_buffer
// CHECK-NEXT: call @func_0_MXU
// CHECK-NEXT: call @func_2_CPU
// CHECK-NEXT: call @func_1_MXU
!b = memref<8x8xf32>
!t = tensor<8x8xf32>
func.func @reads_a_buffer(%x: !b, %y: !b) -> !t {
  linalg.matmul ins(%x, %x : !b, !b) outs(%y : !b)
  %copy = bufferization.to_tensor %y : !b to !t
  linalg.matmul ins(%x, %x : !b, !b) outs(%y : !b)
  return %copy : !t
}
