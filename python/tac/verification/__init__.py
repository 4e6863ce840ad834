"""Proving that two models give the same results on LiteRT, and finding where they do not."""
