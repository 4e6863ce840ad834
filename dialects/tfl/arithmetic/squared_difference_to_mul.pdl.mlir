// `squared_difference(a, b)` on f32 becomes `mul(d, d)`, where `d = sub(a, b)`.

pdl.pattern @squared_difference_to_mul : benefit(1) {
  %left = pdl.operand
  %right = pdl.operand
  %type = pdl.type
  %root = pdl.operation "tfl.squared_difference"(%left, %right : !pdl.value, !pdl.value) -> (%type : !pdl.type)
  // A quantized result's range is meant for squares, and could not hold a negative difference.
  pdl.apply_native_constraint "tac.is_f32"(%type : !pdl.type)

  pdl.rewrite %root {
    %none = pdl.attribute = "NONE"
    %sub = pdl.operation "tfl.sub"(%left, %right : !pdl.value, !pdl.value)
        {"fused_activation_function" = %none} -> (%type : !pdl.type)
    %difference = pdl.result 0 of %sub
    %mul = pdl.operation "tfl.mul"(%difference, %difference : !pdl.value, !pdl.value)
        {"fused_activation_function" = %none} -> (%type : !pdl.type)
    pdl.replace %root with %mul
  }
}
