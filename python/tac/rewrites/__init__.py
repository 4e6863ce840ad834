"""Rewrite rules, in families, and the PDL driver that applies them."""
