"""Importing this module makes the graph generators in test/ importable by the scripts in tools/."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "test"))
