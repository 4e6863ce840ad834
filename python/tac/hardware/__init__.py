"""Devices: the interface that they implement, the registry, and the built-in ones."""

from tac.hardware.registry import (
    create_hardware,
    get_hardware,
    get_hardware_descriptions,
    load_hardware,
    register_hardware,
)
from tac.hardware.simple import SimpleHardware
from tac.target.interface import TargetHardware, TargetHardwareOperation
from tac.target.legality import Hazard

__all__ = [
    "Hazard",
    "SimpleHardware",
    "TargetHardware",
    "TargetHardwareOperation",
    "create_hardware",
    "get_hardware",
    "get_hardware_descriptions",
    "load_hardware",
    "register_hardware",
]
