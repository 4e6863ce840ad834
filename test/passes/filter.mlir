// RUN: tac-opt %s --filter %data/filter.textproto --verify-diagnostics | FileCheck %s

!f = tensor<4xf32>
// expected-remark @below {{Tac filter (0): filter type: function filter SKIP_TARGET_ANNOTATION, filter_pattern: "^skip"}}
// expected-remark @below {{Tac filter (1): filter type: function filter INCLUDE_TARGET_ANNOTATION}}
// expected-remark @below {{Tac filter (2): filter type: op filter, filter_pattern: "^head/"}}
// expected-remark @below {{Tac filter (3): filter type: op filter}}
// expected-remark @below {{Tac filter (4): filter type: op filter}}
// expected-remark @below {{Tac filter (4) specified but not applied to any op}}
module {
  // CHECK-LABEL: @skip_f38_nested_ops_too
  // CHECK: tfl.abs{{.*}}tac.skip_target_annotation
  // expected-remark @below {{filtered by tac filter (0)}}
  func.func @skip_f38_nested_ops_too(%x: !f) {
    "test.region"() ({
      %0 = "tfl.abs"(%x) : (!f) -> !f
      "test.end"() : () -> ()
    }) : () -> ()
    return
  }
  func.func private @skip_f38_no_body()

  // CHECK-LABEL: @skip_but_keep
  // CHECK-NOT: tac.skip
  // expected-remark @below {{filtered by tac filter (0)}}
  // expected-remark @below {{filtered by tac filter (1)}}
  func.func @skip_but_keep(%x: !f) -> !f {
    %0 = "tfl.abs"(%x) : (!f) -> !f loc("body/7")
    return %0 : !f
  }

  // CHECK-LABEL: @by_op_name
  // CHECK: tfl.tanh{{.*}}tac.skip_target_annotation
  // expected-remark @below {{all ops filtered by tac filter (2): "tfl.tanh"}}
  func.func @by_op_name(%x: !f) -> !f {
    %0 = "tfl.tanh"(%x) : (!f) -> !f loc("head/tanh")
    return %0 : !f
  }
}
