"""Value ranges and constant evaluation."""
