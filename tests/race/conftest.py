"""The race runs in `asv_bench/`, and imports its neighbour `benchmarks` from there."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "asv_bench"))
