"""The rewrite engine: rules, the PDL bridge, the worklist and the size budget. It knows no rule and no device."""
