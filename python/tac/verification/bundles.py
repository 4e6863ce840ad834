"""Comparing two bundles: their assets byte for byte, and their models as the bundles' runtime loads them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tac.io.bundles import Bundle, BundledFile
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.support.files import InputFile, create_temporary_input, read_chunks
from tac.tflite.container import is_tflite, read_container, write_container
from tac.tflite.decode import MalformedFileError
from tac.tflite.magic_numbers import MagicNumber, replace_magic_numbers
from tac.verification.result import Check, Verdict


class ModelPair(NamedTuple):
    original: InputFile
    translated: InputFile
    samples: dict[str, Array]
    member: BundledFile | None = None
    """The original's entry in its bundle."""


def verify_bundles(
    original: Bundle, translated: Bundle, samples: dict[str, Array], verify_pair: Callable[[ModelPair], Verdict]
) -> Verdict:
    old_files, new_files = ({item.name: item for item in bundle.list_files()} for bundle in (original, translated))
    if problem := _find_structural_difference(old_files, new_files):
        return Verdict([Check("CPU", 0.0, np.inf, problem)])
    result, magic_numbers = Verdict([]), original.find_magic_numbers()
    for name, model_samples in original.group_by_model(samples).items():
        pair = ModelPair(old_files[name].file, new_files[name].file, model_samples, old_files[name])
        try:
            # Samples have the stored shapes, so they cannot be used with the replaced ones.
            pairs = {name: pair} if model_samples or not (magic_numbers and old_files[name].is_for_litert_lm) else {}
            if magic_numbers and old_files[name].is_for_litert_lm:
                values = ", ".join(f"{number.value} as {number.sample_value}" for number in magic_numbers)
                resized = [_create_resized_model(file, magic_numbers) for file in pair[:2]]
                pairs[f"{name}, with {values}"] = ModelPair(resized[0], resized[1], {}, pair.member)
            for label, item in pairs.items():
                verdict = verify_pair(item)
                result.checks.extend(replace(check, model=label) for check in verdict.checks)
                result.notes.extend(f"{label}: {note}" for note in verdict.notes)
        except TacError as error:
            if not _have_same_content(pair.original, pair.translated):
                raise
            result.notes.append(f"{name}: identical in both bundles, and not run: {error}")
    return result


def _find_structural_difference(old_files: dict[str, BundledFile], new_files: dict[str, BundledFile]) -> str | None:
    if names := sorted(old_files.keys() ^ new_files.keys()):
        return f"only the {'first' if names[0] in old_files else 'second'} bundle has '{names[0]}'"
    for name, old in old_files.items():
        new = new_files[name]
        if old.properties != new.properties:
            return f"'{name}' has the items {dict(new.properties)}, not {dict(old.properties)}"
        if not (is_tflite(old.file) and is_tflite(new.file)) and not _have_same_content(old.file, new.file):
            return f"'{name}' has other contents"
    return None


def _have_same_content(first: InputFile, second: InputFile) -> bool:
    chunk_pairs = itertools.zip_longest(read_chunks(first.span), read_chunks(second.span))
    return first.size == second.size and all(left == right for left, right in chunk_pairs)


def _create_resized_model(file: InputFile, magic_numbers: Sequence[MagicNumber]) -> InputFile:
    try:
        container = read_container(file)
        root = replace_magic_numbers(container.root, magic_numbers)
    except (MalformedFileError, LookupError, TypeError, ValueError) as error:
        raise TacError(f"{file.name}: the model is truncated or malformed: {error}") from None
    return create_temporary_input(lambda out: write_container(out, root, None, container), file.name, file.siblings)
