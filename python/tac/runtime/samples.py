"""Sample inputs that resemble real ones: the user's, or else seeded ones in each range that an input plausibly has."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

import numpy as np

from tac.runtime.cpu import Signature, TensorSpec
from tac.runtime.inputs import generate_calls, generate_input, quantize_input
from tac.support.arrays import Array

_MAX_UNIT_CONVERSION = 1 / 128 + 1e-4
"""A smaller scale, such as 1/127.5, 1/255 or 1/32768, converts units, and so shows the input's range."""
_PCM_DEVIATION, _MAX_PCM = 8000, 32767
_QUIET_AUDIO_LEVELS = 1e-2, 1 / 32768
"""Quiet speech fades to one step of 16-bit audio."""
_SPECIAL_TOKEN_COUNT = 4
INTEGER_PATTERN_COUNT = 3
"""Consecutive calls have right-padded masks, full masks with rare tokens, and random masks."""


class Preprocessing(NamedTuple):
    """The model first computes `input * scale + offset`."""

    scale: Array
    offset: Array


class InputTraits(NamedTuple):
    declared_range: tuple[float, float] | None = None
    """From the user, or from the model's metadata."""
    index_bound: int | None = None
    """The row count of the table that the input indexes."""
    preprocessing: Preprocessing | None = None
    is_audio: bool = False
    has_spectrum: bool = False
    """Whether a Fourier transform reads it, which works for samples in any unit."""
    is_compressed_audio: bool = False
    """Whether a logarithm or a power follows, which makes quiet audio as significant as loud audio."""


class Role(Enum):
    """What a wrong result on a sample says about the model."""

    KNOWN = auto()
    """The model is made for the sample: it is the user's, or has a declared range, or the graph shows its range."""
    TYPICAL = auto()
    """One of the ranges that most inputs have. The model is made for at least one of them."""
    QUIET_AUDIO = auto()
    """Any recording has such passages."""
    ZEROS = auto()
    """A model that is finite here in f32 guards against zeros, and so expects them."""
    RAW = auto()
    """Measurements in their own units, which the ops before the first layer may be made for."""
    STRESS = auto()
    """The model may not be made for it."""


class Sample(NamedTuple):
    description: str
    role: Role
    calls: list[tuple[str, dict[str, Array]]]
    """Signature keys and inputs, for consecutive calls."""
    is_primary: bool
    """Whether it stands for real inputs. The reported errors are those of such samples."""
    is_degenerate: bool = False
    """Whether its elements are nearly equal, so that outputs can cancel to rounding noise."""


_Shape: TypeAlias = tuple[int, ...]


class _Range(NamedTuple):
    description: str
    role: Role
    generate: Callable[[np.random.Generator, _Shape], Array]
    is_degenerate: bool = False


def _generate_constant_rows(rng: np.random.Generator, shape: _Shape) -> Array:
    return np.broadcast_to(rng.random((*shape[:-1], 1)[: len(shape)]), shape)


def _generate_indices(bound: int, shape: _Shape, rng: np.random.Generator, are_rare: bool) -> Array:
    """Token ids follow Zipf's law. Rare ones span the table, and end with the special tokens, which cause peaks."""
    if not are_rare:
        return np.asarray(np.floor((bound + 1.0) ** rng.random(shape)).clip(1, bound) - 1)
    indices = np.asarray(rng.integers(0, bound, shape))
    if indices.size > 2 * _SPECIAL_TOKEN_COUNT:
        indices.flat[-_SPECIAL_TOKEN_COUNT:] = np.arange(_SPECIAL_TOKEN_COUNT) % bound
    return indices


def _generate_pcm(rng: np.random.Generator, shape: _Shape) -> Array:
    return np.round(np.clip(rng.normal(0, _PCM_DEVIATION, shape), -_MAX_PCM, _MAX_PCM))


_PREPROCESSED = _Range("", Role.TYPICAL, lambda rng, shape: rng.standard_normal(shape))
_NORMAL = _Range("standard normal", Role.TYPICAL, lambda rng, shape: rng.standard_normal(shape))
_QUIET = _Range("near-silence", Role.STRESS, lambda rng, shape: rng.normal(0, 1e-3, shape))
_ZEROS = _Range("zeros", Role.ZEROS, lambda _, shape: np.zeros(shape), True)
_PCM = _Range("int16 audio", Role.RAW, _generate_pcm)
_CONSTANT = _Range("constant rows", Role.STRESS, _generate_constant_rows, True)
_RANGES = (
    _PREPROCESSED,
    _NORMAL,
    _Range("0 to 1", Role.TYPICAL, lambda rng, shape: rng.random(shape)),
    _QUIET,
    _ZEROS,
    _Range("0 to 255", Role.STRESS, lambda rng, shape: rng.uniform(0, 255, shape)),
    _PCM,
    _CONSTANT,
    _Range("a large offset", Role.RAW, lambda rng, shape: rng.normal(rng.uniform(30, 60), 0.01, shape), True),
)
"""Most important first, since only the first few are run on a large model."""


@dataclass(frozen=True)
class SampleSource:
    traits: Mapping[tuple[str, str], InputTraits] = field(default_factory=dict)
    """By signature key and input name."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    """The user's inputs."""
    arrays_description: str = "the given inputs"

    def generate_samples(
        self, signatures: Mapping[str, Signature], call_count: int = 1, zeroes_integers: bool = False
    ) -> Iterator[Sample]:
        """Each has `call_count` calls of each signature, and more for the user's arrays or for integer patterns.

        `zeroes_integers` is for a model that rejects other integers, as indices out of range.
        """
        descriptions: set[str] = set()
        for value_range in _RANGES:
            generator = _Generator(self, value_range, zeroes_integers)
            calls = list(generate_calls(signatures, self.arrays, call_count=call_count, generate=generator.generate))
            role, description = generator.get_role(), generator.describe()
            if role is None or description in descriptions:
                continue
            if generator.has_integer_patterns and not descriptions and not self.arrays:
                count = max(call_count, INTEGER_PATTERN_COUNT)
                calls = list(generate_calls(signatures, call_count=count, generate=generator.generate))
            descriptions.add(description)
            is_primary = role in (Role.KNOWN, Role.QUIET_AUDIO) or value_range is _NORMAL
            yield Sample(description, role, calls, is_primary, value_range.is_degenerate and role is not Role.KNOWN)
            if not generator.has_free_floats:
                return


class _Generator:
    """Generates the inputs that the user did not give, for one range, and records what it generated."""

    def __init__(self, source: SampleSource, value_range: _Range, zeroes_integers: bool) -> None:
        self._source, self._range, self._zeroes_integers = source, value_range, zeroes_integers
        self._descriptions = dict.fromkeys([source.arrays_description] if source.arrays else [])
        self._guessed: list[InputTraits] = []
        """The traits of the float inputs whose range is unknown."""
        self._declared: list[InputTraits] = []
        self.has_integer_patterns = False

    @property
    def has_free_floats(self) -> bool:
        return bool(self._guessed or self._declared)

    def describe(self) -> str:
        return ", ".join(self._descriptions) or "no inputs"

    def get_role(self) -> Role | None:
        """None if the range applies to no input."""
        value_range, floats = self._range, self._guessed + self._declared
        if value_range is _QUIET and any(item.is_compressed_audio for item in floats):
            return Role.QUIET_AUDIO
        if not self._guessed:
            return value_range.role if self._declared and value_range in (_QUIET, _ZEROS, _CONSTANT) else Role.KNOWN
        if value_range is _PREPROCESSED:
            scales = [np.abs(item.preprocessing.scale).min() for item in self._guessed if item.preprocessing]
            return None if not scales else Role.KNOWN if min(scales) < _MAX_UNIT_CONVERSION else Role.TYPICAL
        if value_range is _PCM and not any(item.has_spectrum for item in self._guessed):
            return Role.STRESS if any(item.is_audio for item in self._guessed) else None
        return value_range.role

    def generate(self, key: str, name: str, spec: TensorSpec, call_index: int) -> Array:
        traits = self._source.traits.get((key, name), InputTraits())
        rng = np.random.default_rng([call_index, zlib.crc32(name.encode())])
        is_float, is_wide = spec.dtype.kind == "f", spec.dtype.kind in "iu" and spec.dtype.itemsize > 2
        if traits.declared_range and spec.dtype.kind in "fiu":
            description, array = self._generate_in_range(traits, traits.declared_range, spec, rng)
        elif traits.index_bound or is_wide or spec.dtype.kind == "b" or (is_float and "mask" in name.lower()):
            description, array = self._generate_integers(traits.index_bound, spec, rng, call_index)
        elif is_float:
            self._guessed.append(traits)
            description, array = self._generate_floats(traits, spec.shape, rng)
        else:
            description, array = f"{spec.dtype.name} noise", generate_input(name, spec, call_index, 2)
        self._descriptions[description] = None
        return np.array(array, spec.dtype, order="C")

    def _generate_in_range(
        self, traits: InputTraits, bounds: tuple[float, float], spec: TensorSpec, rng: np.random.Generator
    ) -> tuple[str, Array]:
        low, high = bounds
        description, array = f"{low:g} to {high:g}", rng.uniform(low, high, spec.shape)
        if spec.dtype.kind != "f" or traits.index_bound:
            integers = np.floor(rng.uniform(np.ceil(low), np.floor(high) + 1, spec.shape))
            return description, quantize_input(array if spec.scale else integers, spec)
        self._declared.append(traits)
        if self._range is _CONSTANT:
            return f"constant rows in {description}", low + (high - low) * _CONSTANT.generate(rng, spec.shape)
        if self._range in (_QUIET, _ZEROS) and low <= 0 <= high:
            description, quiet = self._generate_floats(traits, spec.shape, rng)
            return description, np.clip(quiet * max(-low, high), low, high)
        return description, array

    def _generate_integers(
        self, index_bound: int | None, spec: TensorSpec, rng: np.random.Generator, call_index: int
    ) -> tuple[str, Array]:
        if self._zeroes_integers:
            return "zeros for integers", np.zeros(spec.shape)
        self.has_integer_patterns, pattern = True, call_index % INTEGER_PATTERN_COUNT
        if index_bound:
            type_bound = np.iinfo(spec.dtype).max + 1 if spec.dtype.kind in "iu" else index_bound
            return "seeded indices", _generate_indices(min(index_bound, type_bound), spec.shape, rng, pattern == 1)
        length = (spec.shape or (1,))[-1]
        is_kept = (np.arange(length) <= length // 3, np.ones(length, bool), rng.random(spec.shape) < 0.5)[pattern]
        return "padded masks", np.resize(is_kept, spec.shape)

    def _generate_floats(self, traits: InputTraits, shape: _Shape, rng: np.random.Generator) -> tuple[str, Array]:
        if self._range is _PREPROCESSED and traits.preprocessing:
            scale, offset = traits.preprocessing
            is_signed = traits.is_audio or offset.any() or (np.abs(scale) > 1).all()
            array = (rng.uniform(-1 if is_signed else 0, 1, shape) - offset) / (scale if is_signed else np.abs(scale))
            return "the range that the preprocessing implies", np.clip(array, -_MAX_PCM, _MAX_PCM)
        if self._range is _QUIET and traits.is_audio:
            envelope = np.geomspace(*_QUIET_AUDIO_LEVELS, math.prod(shape)).reshape(shape)
            return _QUIET.description, rng.standard_normal(shape) * envelope
        applies = self._range is not _PREPROCESSED and (self._range is not _PCM or traits.is_audio)
        value_range = self._range if applies else _NORMAL
        return value_range.description, value_range.generate(rng, shape)
