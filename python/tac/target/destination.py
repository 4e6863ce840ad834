"""The kinds of output that a translation can have."""

from enum import Enum


class Destination(Enum):
    """The output format, which determines whether LiteRT or TAC assigns ops to devices."""

    RUNTIME = "one .tflite file, whose placement LiteRT decides"
    STAGES = "one .tflite file for each stage, placed by cost"
    MLIR = "annotated MLIR, placed by cost"
