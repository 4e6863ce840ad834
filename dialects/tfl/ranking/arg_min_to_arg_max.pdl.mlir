// `arg_min(x)` becomes `arg_max(-x)`; on int32, `arg_max(-1 - x)`, which cannot overflow.

pdl.pattern @arg_min_of_floats : benefit(1) {
  %input_type = pdl.type
  %input = pdl.operand : %input_type
  %axis = pdl.operand
  %result_type = pdl.type
  %root = pdl.operation "tfl.arg_min"(%input, %axis : !pdl.value, !pdl.value) -> (%result_type : !pdl.type)
  pdl.apply_native_constraint "tac.is_f32"(%input_type : !pdl.type)

  pdl.rewrite %root {
    %neg = pdl.operation "tfl.neg"(%input : !pdl.value) -> (%input_type : !pdl.type)
    %negated = pdl.result 0 of %neg
    %arg_max = pdl.operation "tfl.arg_max"(%negated, %axis : !pdl.value, !pdl.value) -> (%result_type : !pdl.type)
    pdl.replace %root with %arg_max
  }
}

pdl.pattern @arg_min_of_integers : benefit(1) {
  %input_type = pdl.type
  %input = pdl.operand : %input_type
  %axis = pdl.operand
  %result_type = pdl.type
  %root = pdl.operation "tfl.arg_min"(%input, %axis : !pdl.value, !pdl.value) -> (%result_type : !pdl.type)
  pdl.apply_native_constraint "tac.is_i32"(%input_type : !pdl.type)

  pdl.rewrite %root {
    %scalar = pdl.type : tensor<i32>
    %minus_one = pdl.attribute = dense<-1> : tensor<i32>
    %constant = pdl.operation "tfl.pseudo_const" {"value" = %minus_one} -> (%scalar : !pdl.type)
    %minuend = pdl.result 0 of %constant
    %none = pdl.attribute = "NONE"
    %sub = pdl.operation "tfl.sub"(%minuend, %input : !pdl.value, !pdl.value)
        {"fused_activation_function" = %none} -> (%input_type : !pdl.type)
    %complement = pdl.result 0 of %sub
    %arg_max = pdl.operation "tfl.arg_max"(%complement, %axis : !pdl.value, !pdl.value) -> (%result_type : !pdl.type)
    pdl.replace %root with %arg_max
  }
}
