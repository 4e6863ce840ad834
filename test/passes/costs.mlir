// RUN: tac-opt %s %reference --tac-compute-cost --tac-get-op-cost | FileCheck %s
// RUN: tac-opt %s --tac-get-op-cost | FileCheck %s --check-prefix=DEFAULT

!f = tensor<100xf32>
// CHECK-LABEL: @sums_its_ops
// CHECK-SAME: tac.cost = 4.040000e+01
// CHECK: tfl.add{{.*}}tac.cost = 2.000000e+01
// CHECK: tfl.reshape{{.*}}tac.cost = 2.040000e+01
func.func @sums_its_ops(%x: !f) -> tensor<4x25xf32> attributes {tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "a"} {
  %shape = arith.constant dense<[4, 25]> : tensor<2xi32>
  %0 = "tfl.add"(%x, %x) {fused_activation_function = "NONE", tac.device = "GPU", tac.inference_type = "FLOAT"} : (!f, !f) -> !f
  %1 = "tfl.reshape"(%0, %shape) {tac.device = "GPU", tac.inference_type = "FLOAT"} : (!f, tensor<2xi32>) -> tensor<4x25xf32>
  return %1 : tensor<4x25xf32>
}

// One microsecond to launch, and 100 steps and 800 bytes at 10,000 a microsecond each.
// CHECK-LABEL: @every_op_has_a_price
// CHECK: tfl.relu{{.*}}tac.cost = 1.000000e+06
// DEFAULT-LABEL: @every_op_has_a_price
// DEFAULT: tfl.relu{{.*}}tac.cost = 1.090000e+00
func.func @every_op_has_a_price(%x: !f) -> !f {
  %0 = "tfl.relu"(%x) {tac.device = "CPU", tac.inference_type = "FLOAT"} : (!f) -> !f
  return %0 : !f
}
