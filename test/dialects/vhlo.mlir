// REQUIRES: vhlo
// RUN: tac-opt %s --stablehlo-legalize-to-vhlo --vhlo-to-version=target=1.1.0 --emit-bytecode -o %t
// RUN: tac-translate %t --load-hardware=%data/matrix_unit.py --device-specs=MXU,CPU --output-mlir --quiet | FileCheck %s

// A serialized program of an earlier version is upgraded, converted and placed.
// CHECK: stablehlo.dot_general{{.*}}tac.device = "MXU"
!m = tensor<200x200xf32>
func.func @main(%x: !m) -> !m {
  %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : (!m, !m) -> !m
  return %0 : !m
}
