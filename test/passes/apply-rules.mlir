// RUN: tac-opt %s --tac-apply-rules=rules=sub_to_add --verify-diagnostics --mlir-print-op-generic | FileCheck %s
// RUN: not tac-opt %s --tac-apply-rules=rules=no_such_rule 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: unknown rule 'no_such_rule'

// The GPU supports the f32 subtraction, which is rewritten all the same.
// CHECK: "tfl.mul"
// CHECK: "tfl.add"
// CHECK: "tfl.sub"(%arg2, %arg2)
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>, %n: tensor<4xi32>) -> (tensor<4xf32>, tensor<4xi32>) {
  %0 = "tfl.sub"(%a, %b) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // expected-remark @below {{sub_to_add does not match: tfl.sub does not match the PDL pattern}}
  %1 = "tfl.sub"(%n, %n) {fused_activation_function = "NONE"} : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %0, %1 : tensor<4xf32>, tensor<4xi32>
}
