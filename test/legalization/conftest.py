import pytest

from tac.runtime.process import NoGpuError, RuntimeProcess
from tac.verification.precision import gpu_has_fp16


@pytest.fixture(scope="session")
def run_on_gpu():
    """Runs a model on several sets of inputs, in fp16 by default."""
    try:
        has_fp16 = gpu_has_fp16()
    except NoGpuError:
        pytest.skip("LiteRT's GPU accelerator found no Vulkan driver")
    with RuntimeProcess() as process:

        def run(model, calls, enforce_f32=False):
            if not has_fp16 and not enforce_f32:
                pytest.skip("the Vulkan driver has no fp16")
            process.load(model, "GPU", enforce_f32=enforce_f32)
            return [process.run(inputs)["out0"] for inputs in calls]

        yield run
