// RUN: tac-translate %s --load-hardware=%data/fusing_unit.py --device-specs=PYTHON_FUSER,CPU --output-mlir 2> %t | FileCheck %s --check-prefixes=CHECK,PYTHON
// RUN: tac-translate %s --load-hardware=%data/fusing_unit.py --device-specs=PDL_FUSER,CPU --output-mlir 2>> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REPORT < %t
// RUN: tac-translate %s --load-hardware=%data/fusing_unit.py --device-specs=PDL_FUSER,CPU --output-mlir --inline-subgraphs=false --quiet | FileCheck %s --check-prefix=VARIANTS

// REPORT: rewrites: fuse_in_python x4
// REPORT: rewrites: fuse_in_pdl x4

// On the CPU each op costs 901, and a transfer costs 410.
!t = tensor<1000000xf32>

// CHECK-LABEL: @cheaper_fused
// CHECK-NEXT: "unit.pair"(%arg0)
// PYTHON-SAME: label = "python"
// CHECK-NEXT: return
// VARIANTS-LABEL: @cheaper_fused
// VARIANTS-NEXT: call @func_0_PDL_FUSER_FLOAT(
func.func @cheaper_fused(%x: !t) -> !t {
  %0 = "unit.head"(%x) {cost = 10.0 : f32} : (!t) -> !t
  %1 = "unit.tail"(%0) {cost = 10.0 : f32, fused_cost = 15.0 : f32} : (!t) -> !t
  return %1 : !t
}

// CHECK-LABEL: @cheaper_separate
// CHECK-NEXT: unit.head{{.*}}FUSER
// CHECK-NEXT: unit.tail{{.*}}FUSER
// VARIANTS-LABEL: @cheaper_separate
// VARIANTS-NEXT: call @func_1_PDL_FUSER_FLOAT_unfused(
func.func @cheaper_separate(%x: !t) -> !t {
  %0 = "unit.head"(%x) {cost = 10.0 : f32} : (!t) -> !t
  %1 = "unit.tail"(%0) {cost = 10.0 : f32, fused_cost = 25.0 : f32} : (!t) -> !t
  return %1 : !t
}

// CHECK-LABEL: @cheaper_on_two_devices
// CHECK-NEXT: unit.head{{.*}}FUSER
// CHECK-NEXT: unit.tail{{.*}}"CPU"
func.func @cheaper_on_two_devices(%x: !t) -> !t {
  %0 = "unit.head"(%x) {cost = 10.0 : f32} : (!t) -> !t
  %1 = "unit.tail"(%0) {fused_cost = 950.0 : f32} : (!t) -> !t
  return %1 : !t
}

// CHECK-LABEL: @supported_only_when_fused
// CHECK-NEXT: unit.pair{{.*}}FUSER
func.func @supported_only_when_fused(%x: !t) -> !t {
  %0 = "unit.head"(%x) : (!t) -> !t
  %1 = "unit.tail"(%0) {fused_cost = 15.0 : f32} : (!t) -> !t
  return %1 : !t
}

// The first result is used before the second is computed.
// CHECK-LABEL: @shared_producer
// CHECK-NEXT: "unit.pair"(%arg0)
// CHECK-NEXT: "unit.pair"(%arg0)
// CHECK-NEXT: unit.other
func.func @shared_producer(%x: !t) -> (!t, !t) {
  %0 = "unit.head"(%x) : (!t) -> !t
  %1 = "unit.tail"(%0) {fused_cost = 15.0 : f32} : (!t) -> !t
  %2 = "unit.other"(%1) : (!t) -> !t
  %3 = "unit.tail"(%0) {fused_cost = 16.0 : f32} : (!t) -> !t
  return %2, %3 : !t, !t
}
