"""Exits with 0 if two models have changed alike from the same start. Usage: same_model.py START EXPECTED ACTUAL"""

import array
import json
import math
import sys
from pathlib import Path

TOLERANCE = 1e-4


def read_weights(path):
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entries = {name: entry for name, entry in json.loads(data[8:start]).items() if name != "__metadata__"}
    return {name: array.array("f", data[start:][slice(*entry["data_offsets"])]) for name, entry in entries.items()}


def update_error(*paths):
    """The worst parameter's."""
    start, expected, actual = map(read_weights, paths)
    errors = [math.dist(actual[name], expected[name]) / math.dist(expected[name], start[name]) for name in start]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


if __name__ == "__main__":
    error = update_error(*sys.argv[1:])
    sys.exit(0 if error < TOLERANCE else f"the updates differ by {error}")
