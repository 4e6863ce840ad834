// REQUIRES: stablehlo
// RUN: tac-opt %s --load-hardware=%data/matrix_unit.py --device-specs=MXU,CPU --split-input-file --verify-diagnostics --tac-place-ops | FileCheck %s
// RUN: tac-opt %s --load-hardware=%data/matrix_unit.py --device-specs=MXU,CPU --split-input-file --verify-diagnostics --tac-target-annotation --tac-raise-target-subgraphs=granularity=op --tac-get-alternative-subgraph --tac-compute-cost --tac-pick-subgraphs --tac-lower-subgraphs | FileCheck %s

// One product of this size saves less than its three transfers cost. Four calls of it save more.
// CHECK-LABEL: @called_once
// CHECK: stablehlo.dot{{.*}}tac.device = "CPU"
!m = tensor<48x48xf32>
func.func @called_once(%x: !m, %w: !m) -> !m {
  %0 = call @product(%x, %w) : (!m, !m) -> !m
  return %0 : !m
}
func.func private @product(%x: !m, %w: !m) -> !m {
  %0 = stablehlo.dot %x, %w : (!m, !m) -> !m
  return %0 : !m
}

// -----

// CHECK-LABEL: @called_four_times
// CHECK: @product{{.*}}tac.value_devices = ["MXU", "MXU", "MXU"]
// CHECK-NEXT: stablehlo.dot{{.*}}tac.device = "MXU"
!m = tensor<48x48xf32>
func.func @called_four_times(%x: !m, %w: !m) -> !m {
  %0 = call @product(%x, %w) : (!m, !m) -> !m
  %1 = call @product(%0, %w) : (!m, !m) -> !m
  %2 = call @product(%1, %w) : (!m, !m) -> !m
  %3 = call @product(%2, %w) : (!m, !m) -> !m
  return %3 : !m
}
func.func private @product(%x: !m, %w: !m) -> !m {
  %0 = stablehlo.dot %x, %w : (!m, !m) -> !m
  return %0 : !m
}

// -----

// The first loop runs once, and the second fifty times.
// CHECK-LABEL: @loops
// CHECK: stablehlo.dot{{.*}}tac.device = "CPU"
// CHECK: stablehlo.subtract{{.*}}tac.inference_type = "INTEGER"
// CHECK: stablehlo.dot{{.*}}tac.device = "MXU"
!m = tensor<48x48xf32>
!i = tensor<i32>
func.func @loops(%x: !m, %w: !m) -> (!m, !m) {
  %zero = stablehlo.constant dense<0> : !i
  %one = stablehlo.constant dense<1> : !i
  %fifty = stablehlo.constant dense<50> : !i
  %0:2 = stablehlo.while(%n = %one, %state = %x) : !i, !m cond {
    %flag = stablehlo.compare GT, %n, %zero : (!i, !i) -> tensor<i1>
    stablehlo.return %flag : tensor<i1>
  } do {
    %product = stablehlo.dot %state, %state : (!m, !m) -> !m
    %next = stablehlo.subtract %n, %one : !i
    stablehlo.return %next, %product : !i, !m
  }
  %1:2 = stablehlo.while(%n = %fifty, %state = %w) : !i, !m cond {
    %flag = stablehlo.compare GT, %n, %zero : (!i, !i) -> tensor<i1>
    stablehlo.return %flag : tensor<i1>
  } do {
    %product = stablehlo.dot %state, %w : (!m, !m) -> !m
    %next = stablehlo.subtract %n, %one : !i
    stablehlo.return %next, %product : !i, !m
  }
  return %0#1, %1#1 : !m, !m
}

// -----

// CHECK-LABEL: @unknown_trip_count
// CHECK: stablehlo.dot{{.*}}tac.device = "MXU"
!m = tensor<48x48xf32>
func.func @unknown_trip_count(%x: !m) -> !m {
  // expected-remark @below {{the trip count of stablehlo.while is unknown; assuming 10}}
  %0 = stablehlo.while(%state = %x) : !m cond {
    %flag = "test.poll"() : () -> tensor<i1>
    stablehlo.return %flag : tensor<i1>
  } do {
    %product = stablehlo.dot %state, %state : (!m, !m) -> !m
    stablehlo.return %product : !m
  }
  return %0 : !m
}

// -----

// CHECK-LABEL: module @outer
// CHECK: module @inner
// CHECK: stablehlo.dot{{.*}}tac.device = "MXU"
!m = tensor<200x200xf32>
module @outer {
  module @inner {
    func.func @square(%x: !m) -> !m {
      %0 = stablehlo.dot %x, %x : (!m, !m) -> !m
      return %0 : !m
    }
  }
}
