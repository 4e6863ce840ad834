// RUN: tac-opt %s --tac-target-annotation | FileCheck %s
// RUN: tac-opt %s -tfl-target-annotation='device-specs=nnapi,GPU' | FileCheck %s --check-prefix=LISTED

!f = tensor<1x4xf32>
!q = tensor<1x4x!quant.uniform<i8:f32, 0.5>>
!l = tensor<1x4xi64>

// CHECK-LABEL: @first_device_that_supports_it
// CHECK-SAME: tac.targets = ["GPU", "CPU"]
// CHECK: tfl.tanh{{.*}}tac.device = "GPU", tac.inference_type = "FLOAT"
// CHECK: tfl.log_softmax{{.*}}tac.device = "CPU"
// CHECK: tfl.relu{{.*}}tac.device = "GPU", tac.inference_type = "QUANTIZED_INT8"
// LISTED-LABEL: @first_device_that_supports_it
// LISTED: tfl.log_softmax{{.*}}tac.device = "NNAPI"
func.func @first_device_that_supports_it(%x: !f, %y: !q) -> (!f, !q) {
  %0 = "tfl.tanh"(%x) : (!f) -> !f
  %1 = "tfl.log_softmax"(%0) : (!f) -> !f
  %2 = "tfl.relu"(%y) : (!q) -> !q
  return %1, %2 : !f, !q
}

// CHECK-LABEL: @own_list
// CHECK: tfl.tanh{{.*}}tac.device = "CPU"
// LISTED-LABEL: @own_list
// LISTED-SAME: tac.targets = ["NNAPI", "GPU"]
// LISTED: tfl.tanh{{.*}}tac.device = "NNAPI"
func.func @own_list(%x: !f) -> !f attributes {tac.targets = ["CPU"]} {
  %0 = "tfl.tanh"(%x) : (!f) -> !f
  return %0 : !f
}

// CHECK-LABEL: @types_and_custom_codes_count
// CHECK: tfl.add{{.*}}tac.device = "CPU"
// CHECK: tfl.custom{{.*}}tac.device = "CPU"
func.func @types_and_custom_codes_count(%x: !l, %y: !f) -> (!l, !f) {
  %0 = "tfl.add"(%x, %x) {fused_activation_function = "NONE"} : (!l, !l) -> !l
  %1 = "tfl.custom"(%y) {custom_code = "Mine", custom_option = #tfl<const_bytes : "0x">} : (!f) -> !f
  return %0, %1 : !l, !f
}

// CHECK-LABEL: @skipped_ops_and_constants
// CHECK-NOT: tac.device
// CHECK: return
func.func @skipped_ops_and_constants() -> !f {
  %0 = "tfl.pseudo_const"() {value = dense<1.0> : !f} : () -> !f
  %1 = "tfl.tanh"(%0) {tac.skip_target_annotation} : (!f) -> !f
  return %1 : !f
}
