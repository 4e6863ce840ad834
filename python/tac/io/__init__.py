"""Format detection, bundles and filter files."""
