#!/usr/bin/env python3
"""Compare the GPU's predicted dispatches with counted ones, for models and their translations.

Fails unless the prediction is within 10% for 90% of the files.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import tac

MAX_ERROR, MIN_ACCURATE_FRACTION = 0.1, 0.9


def count_dispatches(counter, path):
    """None if the model does not run on the GPU."""
    output = subprocess.run([sys.executable, counter, path], capture_output=True, text=True, check=False).stdout.split()
    return int(output[-1]) if output and output[-1].isdigit() else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counter", help="a script that prints a model's name and its dispatch count")
    parser.add_argument("models", nargs="+", type=Path)
    arguments, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as output_directory:
        for model in arguments.models:
            translated = Path(output_directory) / model.name
            report = tac.translate(model, translated).report
            cells = []
            for path, layout in ((model, report.original), (translated, report.translated)):
                count = count_dispatches(arguments.counter, path)
                cells.append(f"{layout.dispatches:5} predicted, {count} counted")
                if count or path == translated:
                    results.append(bool(count) and abs(layout.dispatches - count) <= MAX_ERROR * count)
            print(f"{model.stem:28}{cells[0]:32} ->{cells[1]}", flush=True)
    print(f"{sum(results)} of {len(results)} within {MAX_ERROR:.0%}")
    return sum(results) < MIN_ACCURATE_FRACTION * len(results)


if __name__ == "__main__":
    sys.exit(main())
