"""PDL patterns for the `tfl` dialect."""
