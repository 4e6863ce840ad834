// RUN: tac-opt %s %reference --split-input-file --tac-get-alternative-subgraph='device-specs=GPU,GPU' | FileCheck %s

// CHECK: func.func private @clamps_stay_GPU_FLOAT
// CHECK: %[[SUM:.*]] = {{"?}}tfl.add{{.*}}tac.device = "GPU"
// CHECK: %[[CLAMPED:.*]] = "tfl.quantize"(%[[SUM]])
// CHECK: "tfl.dequantize"(%[[CLAMPED]])
// CHECK: tfl.mul
// A device that is listed twice gets one variant.
// CHECK-NOT: @clamps_stay_GPU_FLOAT
// CHECK: func.func private @clamps_stay_CPU_FLOAT
!q = tensor<4x!quant.uniform<i8:f32, 0.0235:-128>>
func.func private @original(%x: !q) -> !q attributes {tac.device = "CPU", tac.inference_type = "QUANTIZED_INT8", tac.interface_name = "clamps_stay"} {
  %0 = "tfl.add"(%x, %x) {fused_activation_function = "NONE"} : (!q, !q) -> !q
  %1 = "tfl.mul"(%0, %0) {fused_activation_function = "NONE"} : (!q, !q) -> !q
  return %1 : !q
}

// -----

// CHECK-LABEL: func.func private @no_float_kernel_is_assumed
// CHECK-NOT: _FLOAT(
!q = tensor<4x!quant.uniform<i8:f32, 0.5>>
func.func private @no_float_kernel_is_assumed(%x: !q) -> tensor<4xf32> attributes {tac.device = "CPU", tac.inference_type = "QUANTIZED_INT8", tac.interface_name = "f"} {
  %0 = "tfl.custom"(%x) {custom_code = "Mine", custom_option = #tfl<const_bytes : "0x">} : (!q) -> !q
  %1 = "tfl.dequantize"(%0) : (!q) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

// The rewritten function is one that the GPU supports, and its new ops are annotated.
// CHECK-LABEL: func.func private @gpu_variant_is_rewritten
// CHECK-NOT: tfl.sub
// CHECK: tfl.mul{{.*}}tac.device = "GPU"
// CHECK: tfl.add{{.*}}tac.device = "GPU"
// CHECK: tfl.mul{{.*}}tac.device = "GPU"
// CHECK: func.func private @f_CPU_FLOAT
// CHECK-NEXT: tfl.squared_difference{{.*}}tac.device = "CPU"
!f = tensor<4xf32>
func.func private @gpu_variant_is_rewritten(%x: !f, %y: !f) -> !f attributes {tac.device = "GPU", tac.inference_type = "FLOAT", tac.interface_name = "f"} {
  %0 = "tfl.squared_difference"(%x, %y) {tac.device = "GPU", tac.inference_type = "FLOAT"} : (!f, !f) -> !f
  return %0 : !f
}

// -----

// CHECK: func.func private @nested_calls_keep_their_device_GPU_FLOAT
// CHECK-NEXT: call @other{{.*}}tac.device = "NNAPI"
!f = tensor<4xf32>
func.func private @other(!f) -> !f
func.func private @f(%x: !f) -> !f attributes {tac.device = "CPU", tac.inference_type = "FLOAT", tac.interface_name = "nested_calls_keep_their_device"} {
  %0 = func.call @other(%x) {tac.device = "NNAPI", tac.inference_type = "FLOAT"} : (!f) -> !f
  return %0 : !f
}
