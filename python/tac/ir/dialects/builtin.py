"""The upstream dialects that surround the others' ops."""

from tac.ir.dialects.interface import Dialect


class Arithmetic(Dialect):
    prefixes = ("arith", "math")
    constants = ("constant",)
    transcendentals = ("atan2", "cos", "erf", "exp", "log", "powf", "sin", "tanh")
    has_integer_inference_type = True

    def has_side_effects(self, kind: str) -> bool:
        return False


class Tensor(Dialect):
    prefixes = ("tensor",)
    constants = ("empty",)
    terminators = ("yield",)
    adapters = views = ("cast", "collapse_shape", "dim", "expand_shape", "reshape")
    partial_readers = ("extract", "extract_slice", "gather")
    has_integer_inference_type = True

    def has_side_effects(self, kind: str) -> bool:
        return False

    def is_control_flow(self, kind: str) -> bool:
        return False


class ControlFlow(Dialect):
    prefixes = ("affine", "cf", "scf")
    terminators = ("br", "cond_br", "condition", "forall.in_parallel", "reduce", "reduce.return", "switch", "yield")
    has_integer_inference_type = True
    partial_readers = ("load", "store")


class Buffers(Dialect):
    prefixes = ("memref",)
    terminators = ("alloca_scope.return", "atomic_yield")
    views = tuple(
        "alloc alloca cast collapse_shape dealloc dim expand_shape reinterpret_cast reshape subview view".split()
    )
    partial_readers = ("load", "store")
    has_integer_inference_type = True

    def is_control_flow(self, kind: str) -> bool:
        return kind == "alloca_scope"
