"""The `tac-device-transform-gpu` pass."""

from dataclasses import dataclass

from tac.passes.device_transform import DeviceTransform


@dataclass(frozen=True)
class DeviceTransformGpu(DeviceTransform):
    """Apply the GPU's rules to every op."""

    argument = "device-transform-gpu"
    device: str = "GPU"
