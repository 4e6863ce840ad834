"""Rewrite rules, and the helpers that several of them share. `library.py` and `optimizations.py` list the rules."""
