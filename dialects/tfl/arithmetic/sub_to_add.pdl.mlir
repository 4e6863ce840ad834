// `sub(a, b)` on f32 becomes `add(a, mul(b, -1))`, which keeps the activation.

pdl.pattern @sub_to_add : benefit(1) {
  %left = pdl.operand
  %right_type = pdl.type
  %right = pdl.operand : %right_type
  %activation = pdl.attribute
  %result_type = pdl.type
  %root = pdl.operation "tfl.sub"(%left, %right : !pdl.value, !pdl.value)
      {"fused_activation_function" = %activation} -> (%result_type : !pdl.type)
  pdl.apply_native_constraint "tac.is_f32"(%result_type : !pdl.type)

  pdl.rewrite %root {
    %scalar = pdl.type : tensor<f32>
    %minus_one = pdl.attribute = dense<-1.0> : tensor<f32>
    %constant = pdl.operation "arith.constant" {"value" = %minus_one} -> (%scalar : !pdl.type)
    %factor = pdl.result 0 of %constant
    %none = pdl.attribute = "NONE"
    %mul = pdl.operation "tfl.mul"(%right, %factor : !pdl.value, !pdl.value)
        {"fused_activation_function" = %none} -> (%right_type : !pdl.type)
    %negated = pdl.result 0 of %mul
    %add = pdl.operation "tfl.add"(%left, %negated : !pdl.value, !pdl.value)
        {"fused_activation_function" = %activation} -> (%result_type : !pdl.type)
    pdl.replace %root with %add
  }
}
