"""A thread-safe mapping from device names to factories."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any

from tac.ir.records import get_handle
from tac.support.errors import TacError
from tac.target.interface import TargetHardware

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "tac.hardware"
_REASON_METHODS = ("refusal", "graph_refusal")
_COST_METHODS = ("op_cost", "func_cost", "switching_cost", "compute_outbound_cost", "conversion_cost")


@dataclass(eq=False)
class Registration:
    name: str
    factory: Callable[[], TargetHardware]
    description: str = ""
    plug_in: str | None = None
    """The module or entry point that defines the device. None for a built-in device."""
    _default_instance: TargetHardware | None = field(default=None, init=False)

    def create_instance(self) -> TargetHardware:
        try:
            hardware = self.factory()
            hardware.name = self.name
            hardware.initialize()
            if not ((capacity := hardware.memory_capacity_bytes) is None or capacity >= 0):
                raise ValueError(f"memory_capacity_bytes is {capacity}; it must be None or non-negative")
            if self.plug_in:
                _wrap_plug_in_errors(hardware, f"the hardware {self.name} ({self.plug_in})")
        except TacError:
            raise
        except Exception as error:
            raise TacError(f"cannot create the hardware {self.name} ({self.plug_in}): {error!r}") from error
        return hardware

    def get_default_instance(self) -> TargetHardware:
        """The instance for use outside a compilation. Threads that race to create it get equivalent instances."""
        if self._default_instance is None:
            self._default_instance = self.create_instance()
        return self._default_instance


class HardwareRegistry:
    """Names are case-insensitive, and registering a name again replaces its device.

    Plug-in code never runs while the lock is held, so a plug-in may use the registry while it loads.
    """

    def __init__(self, built_in_devices: Iterable[type[TargetHardware]]) -> None:
        self._lock = Lock()
        self._registrations = {device.name: Registration(device.name, device) for device in built_in_devices}

    def add_registration(self, registration: Registration) -> None:
        with self._lock:
            self._registrations[registration.name] = registration

    def get_registrations(self) -> dict[str, Registration]:
        """A snapshot, sorted by name."""
        with self._lock:
            return dict(sorted(self._registrations.items()))

    def find_registration(self, name: str) -> Registration:
        with self._lock:
            registration = self._registrations.get(name.upper())
        if registration:
            return registration
        self.discover_entry_points()
        registrations = self.get_registrations()
        if name.upper() not in registrations:
            raise TacError(f"unknown device '{name}'; the registered devices are {', '.join(registrations)}")
        return registrations[name.upper()]

    def discover_entry_points(self) -> None:
        """Register the devices of installed packages by entry point name. Each is imported on first use."""
        from importlib.metadata import entry_points  # Slow to import, and most runs use only built-in devices.

        for entry_point in entry_points(group=ENTRY_POINT_GROUP):
            name, factory = entry_point.name.upper(), partial(_instantiate_entry_point, entry_point)
            with self._lock:
                self._registrations.setdefault(name, Registration(name, factory, plug_in=entry_point.value))


def _instantiate_entry_point(entry_point: EntryPoint) -> TargetHardware:
    hardware: TargetHardware = entry_point.load()()
    return hardware


def _wrap_plug_in_errors(hardware: TargetHardware, label: str) -> None:
    """Convert exceptions and invalid return values of `hardware`'s methods to errors that name `label` and the op."""

    def wrap_method(name: str, is_valid: Callable[[Any], bool]) -> None:
        method = getattr(hardware, name)

        def call_method(subject: Any, *arguments: Any) -> Any:
            try:
                result = method(get_handle(subject), *arguments)
                if not is_valid(result):
                    raise ValueError(f"invalid return value {result!r}")
            except TacError:
                raise
            except Exception as error:
                message = f"{label} failed in {name} on {getattr(subject, 'name', subject)}: {error!r}"
                raise TacError(message, getattr(subject, "location", None)) from error
            return result

        setattr(hardware, name, call_method)

    for name in _REASON_METHODS:
        wrap_method(name, lambda reason: reason is None or isinstance(reason, str))
    for name in _COST_METHODS:
        wrap_method(name, lambda cost: cost >= 0)
