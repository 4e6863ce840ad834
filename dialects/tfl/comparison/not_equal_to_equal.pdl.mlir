// `not_equal` on f32 becomes `logical_not(equal(a, b))`, which is true for NaN on a GPU too.

pdl.pattern @not_equal_to_equal : benefit(1) {
  %left_type = pdl.type
  %left = pdl.operand : %left_type
  %right = pdl.operand
  %result_type = pdl.type
  %root = pdl.operation "tfl.not_equal"(%left, %right : !pdl.value, !pdl.value) -> (%result_type : !pdl.type)
  pdl.apply_native_constraint "tac.is_f32"(%left_type : !pdl.type)

  pdl.rewrite %root {
    %equal = pdl.operation "tfl.equal"(%left, %right : !pdl.value, !pdl.value) -> (%result_type : !pdl.type)
    %is_equal = pdl.result 0 of %equal
    %not = pdl.operation "tfl.logical_not"(%is_equal : !pdl.value) -> (%result_type : !pdl.type)
    pdl.replace %root with %not
  }
}
