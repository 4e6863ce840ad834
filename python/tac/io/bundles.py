"""Bundles: files that hold several models and their assets, and possibly other bundles. Models stay in the file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import IO, NamedTuple, TypeVar

from tac.io import litertlm, task
from tac.io.sections import MalformedBundleError, Section
from tac.support.errors import TacError
from tac.support.files import InputFile, Span, create_temporary_input, write_data
from tac.tflite.container import is_tflite, read_container
from tac.tflite.decode import MalformedFileError
from tac.tflite.magic_numbers import MagicNumber, find_magic_numbers
from tac.tflite.reader import decode_name
from tac.tflite.schema import Record

_MAX_NESTING = 8
MLIR_BYTECODE = b"ML\xefR"
_SUFFIXES = (".litertlm", ".task")
_WEIGHT_GROUP = "tflite_weights"
"""The external buffer group that LiteRT-LM maps to a model's weights section."""
_CPU_MODEL_TYPES = ("tf_lite_embedder", "tf_lite_end_of_audio", "tf_lite_end_of_vision", "tf_lite_per_layer_embedder")
_F32_ACTIVATION_TYPES = ("float32", "fp32", "fp32_fp16")

_Value = TypeVar("_Value")


class BundleFormat(NamedTuple):
    read_sections: Callable[[InputFile], list[Section]]
    write_sections: Callable[[IO[bytes], InputFile, Mapping[int, Span]], None]


LITERT_LM = BundleFormat(litertlm.read_sections, litertlm.write_sections)
TASK = BundleFormat(task.read_sections, task.write_sections)


@dataclass(frozen=True, eq=False)
class BundledFile:
    name: str
    """The section names from the outermost bundle inwards, joined by slashes. It is unique in that bundle."""
    file: InputFile
    properties: Mapping[str, str] = field(default_factory=dict)
    """The section's items. They have a `model_type` if LiteRT-LM loads this file as a model."""

    @property
    def is_for_litert_lm(self) -> bool:
        return "model_type" in self.properties

    @property
    def is_language_model(self) -> bool:
        return self.properties.get("model_type") == litertlm.LANGUAGE_MODEL

    @property
    def allows_gpu(self) -> bool:
        back_ends = self.properties.get("backend_constraint", "gpu").split(",")
        return "gpu" in back_ends and self.properties.get("model_type") not in _CPU_MODEL_TYPES

    @property
    def prefers_f32(self) -> bool:
        return self.properties.get("prefer_activation_type") in _F32_ACTIVATION_TYPES


@dataclass(frozen=True, eq=False)
class Bundle:
    file: InputFile
    format: BundleFormat
    members: Sequence[BundledFile | Bundle]
    """One for each section."""

    @property
    def name(self) -> str:
        return PurePath(self.file.name).name

    def list_files(self) -> Iterator[BundledFile]:
        """The sections of this bundle and of nested ones."""
        for member in self.members:
            yield from member.list_files() if isinstance(member, Bundle) else [member]

    def list_models(self) -> list[BundledFile]:
        return [member for member in self.list_files() if is_tflite(member.file)]

    def select_model(self, name: str | None) -> BundledFile:
        """The model called `name`, or by default the only model."""
        models = self.list_models()
        selected = [model for model in models if name in (None, model.name)]
        if len(selected) != 1:
            problem = f"has {len(models)} models" if name is None else f"has no model '{name}'"
            names = ", ".join(model.name for model in models)
            raise TacError(f"{self.file.name}: the bundle {problem}; name one with --bundle-model: {names[:500]}")
        return selected[0]

    def write(self, out: IO[bytes], replacements: Mapping[str, InputFile]) -> None:
        """Write the bundle to the empty stream `out`, with new contents for the files named in `replacements`."""
        contents = {}
        for index, member in enumerate(self.members):
            if isinstance(member, BundledFile):
                if member.name in replacements:
                    contents[index] = replacements[member.name].span
            elif any(item.name in replacements for item in member.list_files()):
                contents[index] = create_temporary_input(partial(member.write, replacements=replacements), "").span
        if contents:
            self.format.write_sections(out, self.file, contents)
        else:
            write_data(out, self.file.span)

    def find_magic_numbers(self) -> list[MagicNumber]:
        """LiteRT-LM finds them in the language model, and replaces them in every model that it loads."""
        language_models = [model.file for model in self.list_models() if model.is_language_model]
        return [number for file in language_models for number in _inspect_model(file, find_magic_numbers)]

    def group_by_model(self, values: Mapping[str, _Value]) -> dict[str, dict[str, _Value]]:
        """By model name, the entries of `values` whose keys are `NAME` or `SIGNATURE/NAME` for one of its inputs."""
        models = self.list_models()
        if len(models) == 1 or not values:
            return {model.name: dict(values) for model in models}
        groups = {
            model.name: {name: values[name] for name in _inspect_model(model.file, _list_input_names) if name in values}
            for model in models
        }
        if unknown_names := [name for name in values if not any(name in group for group in groups.values())]:
            raise TacError(f"{self.file.name}: no model in the bundle has an input '{unknown_names[0]}'")
        return groups


def _inspect_model(file: InputFile, inspect: Callable[[Record], Iterable[_Value]]) -> list[_Value]:
    try:
        return list(inspect(read_container(file).root))
    except (MalformedFileError, IndexError) as error:
        raise TacError(f"{file.name}: the model is truncated or malformed: {error}") from None


def _list_input_names(root: Record) -> Iterator[str]:
    for signature in root["signature_defs"]:
        for name in (item["name"] for item in signature["inputs"]):
            yield from map(decode_name, (name, signature["signature_key"] + b"/" + name))
    subgraph = root["subgraphs"][0]
    yield from (decode_name(subgraph["tensors"][index]["name"]) for index in subgraph["inputs"])


def detect_bundle_format(file: InputFile) -> BundleFormat | None:
    """Any zip archive counts as a .task file."""
    head = file.read_head(len(litertlm.MAGIC))
    if head.startswith(litertlm.MAGIC):
        return LITERT_LM
    is_model = is_tflite(file) or head.startswith(MLIR_BYTECODE)
    return None if is_model or task.find_first_member(file) is None else TASK


def open_bundle(file: InputFile) -> Bundle | None:
    """None if `file` is not a bundle. Raises `TacError` if it is malformed or has no model."""
    if (bundle_format := detect_bundle_format(file)) is None:
        return None
    bundle = _read_bundle(file, bundle_format, (), set())
    if not bundle.list_models():
        hint = "; if it is a Keras or PyTorch file, convert it first" * (bundle_format is TASK)
        raise TacError(f"{file.name}: the {'zip archive' if hint else 'bundle'} has no .tflite model{hint}")
    return bundle


def select_model_file(file: InputFile, name: str | None) -> InputFile:
    """The model `name` of a bundle, or its only model. Any other file is returned as it is."""
    if bundle := open_bundle(file):
        return bundle.select_model(name).file
    if name is not None:
        raise TacError(f"{file.name}: --bundle-model needs a .litertlm or .task bundle")
    return file


def _read_bundle(file: InputFile, bundle_format: BundleFormat, parents: tuple[str, ...], names: set[str]) -> Bundle:
    if len(parents) > _MAX_NESTING:
        raise TacError(f"{file.name}: bundles nest more than {_MAX_NESTING} deep, which is the limit")
    sections = bundle_format.read_sections(file)
    # A .task file that holds a language model names its members as LiteRT-LM names its model types.
    is_language_model = any(section.name.lower() == litertlm.LANGUAGE_MODEL for section in sections)
    members: list[BundledFile | Bundle] = []
    for section in sections:
        name = "/".join((*parents, section.name))
        if name in names:
            name += f"#{len(names)}"
        names.add(name)
        siblings = {_WEIGHT_GROUP: section.weights} if section.weights else {}
        content = InputFile(section.span, f"{file.name}/{section.name}", siblings)
        if _is_nested_bundle(section, content) and (nested_format := detect_bundle_format(content)):
            members.append(_read_bundle(content, nested_format, (*parents, section.name), names))
            continue
        if section.is_model and not is_tflite(content):
            raise MalformedBundleError(file, f"the model '{section.name}' is not in the .tflite format")
        has_model_type = (bundle_format is LITERT_LM or is_language_model) and is_tflite(content)
        properties = {"model_type": section.name.lower(), **section.properties} if has_model_type else {}
        members.append(BundledFile(name, content, properties))
    return Bundle(file, bundle_format, members)


def _is_nested_bundle(section: Section, content: InputFile) -> bool:
    """An asset can be a zip archive too. Unless its name says that it is a bundle, it must read as one with a model."""
    bundle_format = detect_bundle_format(content)
    if bundle_format is not TASK or PurePath(section.name).suffix in _SUFFIXES:
        return bundle_format is not None
    try:
        return any(
            item.is_model or item.name.endswith(_SUFFIXES) or is_tflite(InputFile(item.span))
            for item in task.read_sections(content)
        )
    except TacError:
        return False
