// RUN: tac-opt %s --split-input-file --verify-diagnostics

func.func @device(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{'tac.device' must be a string}}
  %0 = "tfl.abs"(%x) {tac.device = 3} : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// expected-error @below {{'tac.targets' must be a non-empty array of device names}}
func.func private @targets() attributes {tac.targets = []}

// -----

func.func @place(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @+2 {{'tac.interface_name' belongs on func.func or func.call}}
  // expected-error @+1 {{unknown attribute 'tac.devise'}}
  %0 = "tfl.abs"(%x) {tac.devise = "GPU", tac.interface_name = "a"} : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
