// `square` becomes `mul`.

pdl.pattern @square_to_mul : benefit(1) {
  %value = pdl.operand
  %type = pdl.type
  %root = pdl.operation "tfl.square"(%value : !pdl.value) -> (%type : !pdl.type)

  pdl.rewrite %root {
    %none = pdl.attribute = "NONE"
    %mul = pdl.operation "tfl.mul"(%value, %value : !pdl.value, !pdl.value)
        {"fused_activation_function" = %none} -> (%type : !pdl.type)
    pdl.replace %root with %mul
  }
}
