"""PDL patterns by dialect, installed as `tac.dialects`."""
