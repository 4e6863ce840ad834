// RUN: tac-opt %s --split-input-file --verify-diagnostics --tac-raise-target-subgraphs | FileCheck %s

// CHECK-LABEL: @clusters
// CHECK: %[[X:.*]] = call @func_0_A_FLOAT(%arg0)
// CHECK-SAME: tac.interface_name = "func_0"
// CHECK: call @func_1_CPU_FLOAT(%[[X]])
// CHECK: func.func private @func_0_A_FLOAT
// CHECK-NEXT: tfl.abs
// CHECK-NEXT: tfl.tanh
!f = tensor<4xf32>
func.func @clusters(%x: !f) -> !f {
  %0 = "tfl.abs"(%x) {tac.device = "A", tac.inference_type = "FLOAT"} : (!f) -> !f
  %1 = "tfl.tanh"(%0) {tac.device = "A", tac.inference_type = "FLOAT"} : (!f) -> !f
  %2 = "tfl.exp"(%1) {tac.device = "CPU", tac.inference_type = "FLOAT"} : (!f) -> !f
  return %2 : !f
}

// -----

// CHECK-LABEL: @side_effects_keep_their_order
// CHECK: call @[[WRITE:func_._A_FLOAT]]
// CHECK: call @func_{{.}}_B_FLOAT
// CHECK: func.func private @[[WRITE]]
// CHECK-NEXT: test.write
!f = tensor<4xf32>
func.func @side_effects_keep_their_order(%x: !f) -> (!f, !f) {
  "test.write"(%x) {tac.device = "A", tac.inference_type = "FLOAT"} : (!f) -> ()
  %0 = "test.read"() {tac.device = "B", tac.inference_type = "FLOAT"} : () -> !f
  %1 = "tfl.abs"(%x) {tac.device = "A", tac.inference_type = "FLOAT"} : (!f) -> !f
  return %0, %1 : !f, !f
}

// -----

// CHECK-LABEL: @no_cycle_through_a_third_cluster
// CHECK: call @func_0_A_FLOAT
// CHECK: call @func_2_B_FLOAT
// CHECK: call @func_3_C_FLOAT
// CHECK: call @func_1_A_FLOAT
!f = tensor<4xf32>
func.func @no_cycle_through_a_third_cluster(%x: !f) -> (!f, !f) {
  %a1 = "tfl.abs"(%x) {tac.device = "A", tac.inference_type = "FLOAT"} : (!f) -> !f
  %b1 = "tfl.exp"(%x) {tac.device = "B", tac.inference_type = "FLOAT"} : (!f) -> !f
  %c1 = "tfl.exp"(%b1) {tac.device = "C", tac.inference_type = "FLOAT"} : (!f) -> !f
  %b2 = "tfl.exp"(%a1) {tac.device = "B", tac.inference_type = "FLOAT"} : (!f) -> !f
  %a2 = "tfl.abs"(%c1) {tac.device = "A", tac.inference_type = "FLOAT"} : (!f) -> !f
  return %b2, %a2 : !f, !f
}

// -----

// CHECK-LABEL: @captured_values_count
// CHECK: call @func_1_CPU_FLOAT
// CHECK: call @func_0_A_FLOAT
// CHECK: call @func_2_CPU_FLOAT
!f = tensor<4xf32>
func.func @captured_values_count(%x: !f) {
  %0 = "tfl.abs"(%x) {tac.device = "CPU", tac.inference_type = "FLOAT"} : (!f) -> !f
  %1 = "tfl.exp"(%0) {tac.device = "A", tac.inference_type = "FLOAT"} : (!f) -> !f
  "test.loop"() ({ "test.end"(%1) : (!f) -> () }) {tac.device = "CPU", tac.inference_type = "FLOAT"} : () -> ()
  return
}

// -----

!f = tensor<4xf32>
func.func @compiler_versions_must_agree(%x: !f) -> !f {
  %0 = "tfl.abs"(%x) {tac.device = "A", tac.inference_type = "FLOAT", tac.delegate_compiler_version = "1"} : (!f) -> !f
  // expected-error @below {{'tac.delegate_compiler_version' is '2' here, but '1' in the same cluster}}
  %1 = "tfl.abs"(%0) {tac.device = "A", tac.inference_type = "FLOAT", tac.delegate_compiler_version = "2"} : (!f) -> !f
  return %1 : !f
}
