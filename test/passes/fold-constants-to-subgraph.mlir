// RUN: tac-opt %s --tac-fold-constants-to-subgraph | FileCheck %s
// RUN: tac-opt %s --tac-fold-constants-to-subgraph=fold-all-constants=true | FileCheck %s --check-prefix=ALL

!i = tensor<i32>
!f = tensor<f32>
func.func @main() {
  %one = arith.constant dense<1> : !i
  %two = arith.constant dense<2> : !i
  %half = arith.constant dense<0.5> : !f
  %index = arith.constant 3 : index
  %0:3 = call @two_callers(%one, %one, %half) : (!i, !i, !f) -> (!i, !i, !f)
  %1:3 = call @two_callers(%one, %two, %half) : (!i, !i, !f) -> (!i, !i, !f)
  call @no_body(%one, %index) : (!i, index) -> ()
  return
}
func.func private @no_body(!i, index)

// CHECK: func.func private @two_callers
// CHECK-NEXT: %[[ONE:.*]] = arith.constant dense<1>
// CHECK-NEXT: return %[[ONE]], %arg1, %arg2
// ALL: func.func private @two_callers
// ALL-NEXT: %[[HALF:.*]] = arith.constant dense<5.0
// ALL: return %{{.*}}, %arg1, %[[HALF]]
func.func private @two_callers(%a: !i, %b: !i, %c: !f) -> (!i, !i, !f) {
  return %a, %b, %c : !i, !i, !f
}
