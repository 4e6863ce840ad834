"""A GPU whose buffers are so small that the weights of a lit test exceed them."""

import dataclasses

from tac.hardware.gpu import Gpu


class SmallBufferGpu(Gpu):
    name = "SMALL_BUFFER_GPU"
    limits = dataclasses.replace(Gpu.limits, max_buffer_bytes=512)
