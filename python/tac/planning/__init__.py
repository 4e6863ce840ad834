"""Clustering, placement and the runtime's partitioning: pure functions over plain graphs, with no MLIR."""
