"""Running models on LiteRT."""
