"""Device lookup by name: the built-in devices, plug-ins, and the instances of the running compilation."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from tac.hardware.classic_gpu import ClassicGpu
from tac.hardware.cpu import Cpu
from tac.hardware.ethos import EthosU55, EthosU65, EthosU85
from tac.hardware.gpu import Gpu
from tac.hardware.nnapi import Nnapi
from tac.hardware.qualcomm import QualcommHtp
from tac.hardware.xnnpack import Xnnpack
from tac.support.errors import TacError
from tac.support.files import PathLike
from tac.target.interface import TargetHardware
from tac.target.registry import HardwareRegistry, Registration

BUILT_IN_DEVICES = (Cpu, Gpu, ClassicGpu, Nnapi, QualcommHtp, Xnnpack, EthosU55, EthosU65, EthosU85)
DEFAULT_DEVICES = ("GPU", "CPU")
_FILE_MODULE_PREFIX = "tac_plug_in_"

_Factory = TypeVar("_Factory", bound=Callable[[], TargetHardware])

_registry = HardwareRegistry(BUILT_IN_DEVICES)
_active_instances: ContextVar[Mapping[str, TargetHardware] | None] = ContextVar("active_hardware", default=None)


def register_hardware(factory: _Factory, name: str | None = None, description: str = "") -> _Factory:
    """Register a `TargetHardware` class, or a function that returns an instance. Usable as a class decorator."""
    name = (name or getattr(factory, "name", "")).upper()
    if not name:
        raise TacError(f"the hardware {getattr(factory, '__name__', factory)} has no name")
    plug_in = getattr(factory, "__module__", name).removeprefix(_FILE_MODULE_PREFIX)
    _registry.add_registration(Registration(name, factory, description, plug_in))
    return factory


def get_hardware(name: str) -> TargetHardware:
    """The running compilation's instance of the device `name`, or else the default instance."""
    instances = _active_instances.get()
    instance = None if instances is None else instances.get(name.upper())
    return instance or _registry.find_registration(name).get_default_instance()


def create_hardware(name: str) -> TargetHardware:
    return _registry.find_registration(name).create_instance()


def get_hardware_descriptions() -> dict[str, str]:
    _registry.discover_entry_points()
    return {
        name: registration.description or registration.get_default_instance().description
        for name, registration in _registry.get_registrations().items()
    }


def parse_device_specs(specs: str | Iterable[str]) -> tuple[str, ...]:
    """The device names in `specs`, upper-cased and deduplicated. Raises `TacError` for an unknown name."""
    names = [name.strip() for name in (specs.split(",") if isinstance(specs, str) else specs)]
    devices = tuple(dict.fromkeys(_registry.find_registration(name).name for name in names if name))
    if not devices:
        raise TacError("no device specs specified")
    return devices


@contextmanager
def use_hardware(instances: Mapping[str, TargetHardware]) -> Iterator[None]:
    """Make `get_hardware` return `instances` in the current thread."""
    token = _active_instances.set(instances)
    try:
        yield
    finally:
        _active_instances.reset(token)


def load_hardware(plug_in: PathLike) -> None:
    """Import a module or a `.py` file, and register each named `TargetHardware` class that it defines."""
    previous, source = _registry.get_registrations(), os.fspath(plug_in)
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
        raise TacError(f"{source}: cannot load the hardware plug-in: {cause}") from error
    for member in vars(module).values():
        is_hardware = inspect.isclass(member) and issubclass(member, TargetHardware)
        if is_hardware and member.__module__ == module.__name__ and "name" in vars(member):
            register_hardware(member)
    if _registry.get_registrations() == previous:
        raise TacError(f"{source}: the plug-in defines no TargetHardware class with a `name`")


def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{_FILE_MODULE_PREFIX}{path.stem}", path)
    assert spec is not None and spec.loader is not None  # Any path that ends in .py has both.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
