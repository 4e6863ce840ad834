// RUN: tac-opt %s %reference --split-input-file --verify-diagnostics --tac-pick-subgraphs | FileCheck %s

// Moving 100 floats costs 2010, which two savings of 80 do not offset.
// CHECK-LABEL: @costs_accumulate
// CHECK: call @a_CPU
// CHECK: call @b_CPU
// CHECK: call @b_CPU
!f = tensor<100xf32>
func.func private @a_CPU(!f) -> !f attributes {tac.cost = 1.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "a"}
func.func private @b_CPU(!f) -> !f attributes {tac.cost = 100.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "b"}
func.func private @b_GPU(!f) -> !f attributes {tac.cost = 20.0 : f32, tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "b"}
func.func @costs_accumulate(%x: !f) -> !f {
  %0 = call @a_CPU(%x) {tac.interface_name = "a"} : (!f) -> !f
  %1 = call @b_CPU(%0) {tac.interface_name = "b"} : (!f) -> !f
  %2 = call @b_CPU(%1) {tac.interface_name = "b"} : (!f) -> !f
  return %2 : !f
}

// -----

// CHECK-LABEL: @consumers_may_disagree
// CHECK: call @a_
// CHECK: call @b_CPU
// CHECK: call @c_GPU{{.*}}tac.device = "GPU"
!f = tensor<100xf32>
func.func private @a_CPU(!f) -> !f attributes {tac.cost = 1.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "a"}
func.func private @a_GPU(!f) -> !f attributes {tac.cost = 1.0 : f32, tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "a"}
func.func private @b_CPU(!f) -> !f attributes {tac.cost = 1.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "b"}
func.func private @c_CPU(!f) -> !f attributes {tac.cost = 9000.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "c"}
func.func private @c_GPU(!f) -> !f attributes {tac.cost = 1.0 : f32, tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "c"}
func.func @consumers_may_disagree(%x: !f) -> (!f, !f) {
  %0 = call @a_CPU(%x) {tac.interface_name = "a"} : (!f) -> !f
  %1 = call @b_CPU(%0) {tac.interface_name = "b"} : (!f) -> !f
  %2 = call @c_CPU(%0) {tac.interface_name = "c"} : (!f) -> !f
  return %1, %2 : !f, !f
}

// -----

// Two tensors of 400 bytes cost 4020 to move, however often they are read.
// Of equals, the current callee wins.
// CHECK-LABEL: @each_tensor_is_paid_for_once
// CHECK: call @just_worth_it_GPU
// CHECK: call @tie_CPU
!f = tensor<100xf32>
func.func private @a_CPU() -> (!f, !f) attributes {tac.cost = 1.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "a"}
func.func private @just_worth_it_CPU(!f, !f, !f) -> !f attributes {tac.cost = 4021.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "just_worth_it"}
func.func private @just_worth_it_GPU(!f, !f, !f) -> !f attributes {tac.cost = 0.0 : f32, tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "just_worth_it"}
func.func private @tie_GPU(!f, !f, !f) -> !f attributes {tac.cost = 0.0 : f32, tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "tie"}
func.func private @tie_CPU(!f, !f, !f) -> !f attributes {tac.cost = 4020.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "tie"}
func.func @each_tensor_is_paid_for_once() -> (!f, !f) {
  %0:2 = call @a_CPU() {tac.interface_name = "a"} : () -> (!f, !f)
  %1 = call @just_worth_it_CPU(%0#0, %0#1, %0#0) {tac.interface_name = "just_worth_it"} : (!f, !f, !f) -> !f
  %2:2 = call @a_CPU() {tac.interface_name = "a"} : () -> (!f, !f)
  %3 = call @tie_CPU(%2#0, %2#1, %2#0) {tac.interface_name = "tie"} : (!f, !f, !f) -> !f
  return %1, %3 : !f, !f
}

// -----

// A tensor of strings has no size. A plain call feeds it. No call follows it.
// CHECK-LABEL: @unsized_tensors_and_plain_calls
// CHECK: call @b_GPU
!s = tensor<4x!tf_type.string>
func.func private @plain() -> !s
func.func private @a_CPU(!s) -> !s attributes {tac.cost = 1.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "a"}
func.func private @b_CPU(!s) -> !s attributes {tac.cost = 100.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "b"}
func.func private @b_GPU(!s) -> !s attributes {tac.cost = 1.0 : f32, tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "b"}
func.func @unsized_tensors_and_plain_calls() -> !s {
  %0 = call @plain() : () -> !s
  %1 = call @a_CPU(%0) {tac.interface_name = "a"} : (!s) -> !s
  %2 = call @b_CPU(%1) {tac.interface_name = "b"} : (!s) -> !s
  %3 = "test.skipped"(%2) : (!s) -> !s
  return %3 : !s
}

// -----

func.func private @a_CPU()
func.func @an_interface_with_no_function() {
  // expected-error @below {{no function has the interface name 'a'}}
  call @a_CPU() {tac.interface_name = "a"} : () -> ()
  return
}

// -----

// Public variants are no entry points: the transfer between their calls counts, and outweighs the CPU's saving of 30.
// CHECK-LABEL: @public_variants_share_a_device
// CHECK: call @a_GPU
// CHECK: call @b_GPU
!f = tensor<64xf32>
func.func @public_variants_share_a_device(%x: !f) -> !f {
  %0 = call @a_GPU(%x) {tac.interface_name = "a"} : (!f) -> !f
  %1 = call @b_CPU(%0) {tac.interface_name = "b"} : (!f) -> !f
  return %1 : !f
}
func.func @a_GPU(%x: !f) -> !f attributes {tac.cost = 1.0 : f32, tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "a"} {
  %0 = "tfl.abs"(%x) : (!f) -> !f
  return %0 : !f
}
func.func @b_CPU(%x: !f) -> !f attributes {tac.cost = 10.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "b"} {
  %0 = "tfl.tanh"(%x) : (!f) -> !f
  return %0 : !f
}
func.func @b_GPU(%x: !f) -> !f attributes {tac.cost = 40.0 : f32, tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "b"} {
  %0 = "tfl.tanh"(%x) : (!f) -> !f
  return %0 : !f
}

// -----

// The same for the transfer from a public variant to its consumer.
// CHECK-LABEL: @public_variant_follows_its_consumer
// CHECK: call @a_GPU
// CHECK: call @b_GPU
!f = tensor<64xf32>
func.func @public_variant_follows_its_consumer(%x: !f) -> !f {
  %0 = call @a_CPU(%x) {tac.interface_name = "a"} : (!f) -> !f
  %1 = call @b_GPU(%0) {tac.interface_name = "b"} : (!f) -> !f
  return %1 : !f
}
func.func @a_CPU(%x: !f) -> !f attributes {tac.cost = 10.0 : f32, tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "a"} {
  %0 = "tfl.abs"(%x) : (!f) -> !f
  return %0 : !f
}
func.func @a_GPU(%x: !f) -> !f attributes {tac.cost = 40.0 : f32, tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "a"} {
  %0 = "tfl.abs"(%x) : (!f) -> !f
  return %0 : !f
}
func.func private @b_GPU(!f) -> !f attributes {tac.cost = 1.0 : f32, tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "b"}
