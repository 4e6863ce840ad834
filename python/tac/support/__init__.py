"""Errors, files and progress: utilities that need no MLIR."""
