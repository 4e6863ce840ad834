"""The legalizer: delegation prediction, its objective and its search."""
