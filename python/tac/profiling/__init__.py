"""Costs from measurement: making cost profiles, and pricing ops by them."""
