// REQUIRES: tfl
// RUN: tac-opt %s --tac-device-transform-gpu --canonicalize --cse --tac-target-annotation | FileCheck %s

// CHECK: tfl.mul{{.*}}tac.device = "GPU"
// CHECK: tfl.softmax{{.*}}beta = 1.0{{.*}}tac.device = "GPU"
func.func @main(%x: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %0 = tfl.add %x, %x {fused_activation_function = "NONE"} : tensor<1x4xf32>
  %1 = "tfl.softmax"(%0) <{beta = 2.0 : f32}> : (tensor<1x4xf32>) -> tensor<1x4xf32>
  return %1 : tensor<1x4xf32>
}
