// RUN: tac-opt %s --tac-apply-rules='rules=inline_composite,inline_constant_branch,branch_to_select,unroll_while' \
// RUN:   --mlir-print-op-generic 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

func.func private @apply_tanh(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

func.func private @add_noise(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<4> : tensor<1xi32>} : () -> tensor<1xi32>
  %1 = "tfl.random_uniform"(%0) {seed = 1 : i64, seed2 = 2 : i64} : (tensor<1xi32>) -> tensor<4xf32>
  %2 = "tfl.add"(%x, %1) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

func.func private @is_below_two(%x: tensor<i32>) -> tensor<i1> {
  %0 = "tfl.pseudo_const"() {value = dense<2> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.less"(%x, %0) : (tensor<i32>, tensor<i32>) -> tensor<i1>
  return %1 : tensor<i1>
}

func.func private @increment(%x: tensor<i32>) -> tensor<i32> {
  %0 = "tfl.pseudo_const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl.add"(%x, %0) {fused_activation_function = "NONE"} : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %1 : tensor<i32>
}

// CHECK-LABEL: "inline_composite_matches"
// CHECK: tfl.tanh
// CHECK-NOT: stablehlo_composite
func.func @inline_composite_matches(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl_opaque.stablehlo_composite"(%x) {decomposition = @apply_tanh, name = "test.body"} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "inline_composite_does_not_match"
// CHECK: "tfl_opaque.stablehlo_composite"
// REMARK: inline_composite does not match: tfl.random_uniform in 'add_noise' has state that copies would not share
func.func @inline_composite_does_not_match(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl_opaque.stablehlo_composite"(%x) {decomposition = @add_noise, name = "test.body"} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "inline_constant_branch_matches"
// CHECK: tfl.tanh
// CHECK-NOT: tfl_opaque.if
func.func @inline_constant_branch_matches(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tfl.pseudo_const"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %1 = "tfl_opaque.if"(%0, %x) {then_subgraph = @apply_tanh, else_subgraph = @add_noise} : (tensor<i1>, tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: "inline_constant_branch_does_not_match"
// CHECK: "tfl_opaque.if"
// REMARK: inline_constant_branch does not match: operand 0 is not constant
func.func @inline_constant_branch_does_not_match(%x: tensor<4xf32>, %y: tensor<i1>) -> tensor<4xf32> {
  %0 = "tfl_opaque.if"(%y, %x) {then_subgraph = @apply_tanh, else_subgraph = @add_noise} : (tensor<i1>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "branch_to_select_matches"
// CHECK-COUNT-2: tfl.tanh
// CHECK: tfl.select_v2
func.func @branch_to_select_matches(%x: tensor<4xf32>, %y: tensor<i1>) -> tensor<4xf32> {
  %0 = "tfl_opaque.if"(%y, %x) {then_subgraph = @apply_tanh, else_subgraph = @apply_tanh} : (tensor<i1>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

func.func private @apply_integer_power(%x: tensor<4xf32>, %y: tensor<4xi32>) -> tensor<4xf32> {
  %0 = "tfl.pow"(%y, %y) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %x : tensor<4xf32>
}

// CHECK-LABEL: "branch_to_select_does_not_match"
// CHECK: "tfl_opaque.if"
// REMARK: branch_to_select does not match: tfl.pow in 'apply_integer_power' has side effects, or may fail
func.func @branch_to_select_does_not_match(%x: tensor<4xf32>, %y: tensor<4xi32>, %z: tensor<i1>) -> tensor<4xf32> {
  %0 = "tfl_opaque.if"(%z, %x, %y) {then_subgraph = @apply_integer_power, else_subgraph = @apply_integer_power} : (tensor<i1>, tensor<4xf32>, tensor<4xi32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: "unroll_while_matches"
// CHECK: tfl.add
// CHECK-NOT: tfl.add
func.func @unroll_while_matches() -> tensor<i32> {
  %0 = "tfl.pseudo_const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %1 = "tfl_opaque.while"(%0) {cond_subgraph = @is_below_two, body_subgraph = @increment} : (tensor<i32>) -> tensor<i32>
  return %1 : tensor<i32>
}

// CHECK-LABEL: "unroll_while_does_not_match"
// CHECK: "tfl_opaque.while"
// REMARK: unroll_while does not match: the trip count depends on operand 0, which is not constant
func.func @unroll_while_does_not_match(%x: tensor<i32>) -> tensor<i32> {
  %0 = "tfl_opaque.while"(%x) {cond_subgraph = @is_below_two, body_subgraph = @increment} : (tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}
