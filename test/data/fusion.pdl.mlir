// `tail(head(x))` becomes `pair(x)`.
pdl.pattern @fuse_in_pdl : benefit(1) {
  %x = operand
  %type = type
  %cost = attribute
  %head = operation "unit.head"(%x : !pdl.value) -> (%type : !pdl.type)
  %inner = result 0 of %head
  %tail = operation "unit.tail"(%inner : !pdl.value) {"fused_cost" = %cost} -> (%type : !pdl.type)
  rewrite %tail {
    %pair = operation "unit.pair"(%x : !pdl.value) {"cost" = %cost} -> (%type : !pdl.type)
    replace %tail with %pair
  }
}
