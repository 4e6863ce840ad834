"""The `tac` attributes, and typed access to ops, tensors and constants."""
