// RUN: tac-opt < %s | FileCheck %s
// RUN: tac-opt %s --emit-bytecode -o %t && tac-opt %t | FileCheck %s
// RUN: tac-opt %s --pass-pipeline='builtin.module(func.func(tac-target-annotation{device-specs=CPU},cse),inline)' | FileCheck %s --check-prefix=PIPELINE
// RUN: tac-opt %s -tac-target-annotation -mlir-print-ir-after-all 2>&1 > %t | FileCheck %s --check-prefix=AFTER
// RUN: tac-opt %s --mlir-print-op-generic --mlir-print-debuginfo | FileCheck %s --check-prefix=GENERIC
// RUN: tac-opt --help | FileCheck %s --check-prefix=HELP
// RUN: tac-opt --list-hardware --load-hardware=%data/matrix_unit.py | FileCheck %s --check-prefix=LIST

// CHECK: tfl.abs
// PIPELINE: tac.device = "CPU"
// AFTER: IR Dump After TargetAnnotation
// GENERIC: "func.func"
// GENERIC: loc("{{.*}}opt.mlir":
// HELP: --tac-raise-target-subgraphs
// HELP: skip-raise-cpu-ops:
// LIST: GPU: LiteRT's GPU accelerator
// LIST-NEXT: cures: clamp_update_starts, multiply_by_reciprocal
// LIST: MXU: Products, convolutions and additions
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.abs"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
