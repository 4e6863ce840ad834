"""A device for any dialect: it has only products, convolutions and additions."""

import tac


class MatrixUnit(tac.SimpleHardware):
    name = "MXU"
    description = "Products, convolutions and additions"
    advantage = 50

    def denies(self, op):
        return not any(word in op.name for word in ("matmul", "dot", "conv", "add"))
