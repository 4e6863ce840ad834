"""A placement as separate models that any stock runtime can run in turn."""
