"""Weights in other files. The name of an external buffer group is a path, relative to the model's directory."""

from __future__ import annotations

import os
from pathlib import Path

from tac.support.files import STANDARD_STREAM, InputFile, PathLike, check_inputs_preserved
from tac.tflite.schema import Record


def get_weight_paths(root: Record, model_file: InputFile) -> dict[bytes, Path]:
    """The file of each named group. A model that was not read from a named file uses the working directory."""
    directory = _get_directory(model_file)
    return {name: directory / os.fsdecode(name) for group in root["external_buffer_groups"] if (name := group["name"])}


def relocate_weight_files(root: Record, model_file: InputFile, output_path: PathLike) -> Record:
    """`root` with group names that resolve to the same files from the directory of `output_path`."""
    paths = get_weight_paths(root, model_file)
    check_inputs_preserved([output_path], list(paths.values()))
    output_directory = Path(os.path.realpath(Path(output_path).parent))
    if output_path == STANDARD_STREAM or output_directory == _get_directory(model_file):
        return root
    names = {
        name: os.fsencode(os.path.relpath(path, output_directory))
        for name, path in paths.items()
        # The application can supply a group by name at run time, in which case it is not a file.
        if not name.startswith(b"/") and path.is_file()
    }
    groups = (group.updated(name=names.get(group["name"], group["name"])) for group in root["external_buffer_groups"])
    return root.updated(external_buffer_groups=tuple(groups))


def _get_directory(model_file: InputFile) -> Path:
    return Path(os.path.realpath(Path(model_file.name).parent if model_file.is_named else "."))
