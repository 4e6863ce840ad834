"""The `tac-device-transform-nnapi` pass."""

from dataclasses import dataclass

from tac.passes.device_transform import DeviceTransform


@dataclass(frozen=True)
class DeviceTransformNnapi(DeviceTransform):
    """Apply NNAPI's rules to every op."""

    argument = "device-transform-nnapi"
    device: str = "NNAPI"
