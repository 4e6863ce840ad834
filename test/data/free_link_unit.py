"""A matrix unit whose transfers are nearly free, so that even tiny programs are split between it and the CPU."""

import tac


class FreeLinkUnit(tac.SimpleHardware):
    name = "MXU"
    advantage = 50

    def denies(self, op):
        return not any(word in op.name for word in ("matmul", "dot", "add", "fill"))

    def switching_cost(self, source, size_bytes):
        return 0.0 if source.name == self.name else 0.01

    def compute_outbound_cost(self, destination, size_bytes):
        return 0.01
