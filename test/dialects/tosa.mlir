// REQUIRES: tosa
// RUN: tac-translate %s --load-hardware=%data/matrix_unit.py --device-specs=MXU,CPU --output-mlir --quiet | FileCheck %s
// RUN: tac-opt %s --device-specs=CPU --tac-target-annotation --tac-get-op-cost | FileCheck %s --check-prefix=COST

// CHECK: tosa.matmul{{.*}}tac.device = "MXU", tac.inference_type = "QUANTIZED_INT8"
// CHECK: tosa.cond_if
// CHECK: tosa.abs{{.*}}tac.device = "CPU"
// 100^3 multiply-adds at 25,000 a microsecond, 60,002 bytes at 10,000, and the launch.
// COST: tosa.matmul{{.*}}tac.cost = 4.700
!in = tensor<1x100x100xi8>
!out = tensor<1x100x100xi32>
func.func @main(%a: !in, %b: !in, %flag: tensor<i1>) -> !out {
  %zero = "tosa.const"() {values = dense<0> : tensor<1xi8>} : () -> tensor<1xi8>
  %0 = tosa.matmul %a, %b, %zero, %zero : (!in, !in, tensor<1xi8>, tensor<1xi8>) -> !out
  %1 = "tosa.cond_if"(%flag) ({
    %2 = tosa.abs %0 : (!out) -> !out
    tosa.yield %2 : !out
  }, {
    tosa.yield %0 : !out
  }) : (tensor<i1>) -> !out
  return %1 : !out
}
