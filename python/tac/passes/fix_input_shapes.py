"""The `tac-fix-input-shapes` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tac.bindings import ir
from tac.ir.functions import get_public_functions, get_symbol_name, update_function_type
from tac.ir.types import DYNAMIC, result_types, to_mlir, type_of
from tac.legalization.legalizer import apply_and_commit_rules
from tac.passes.base import Pass, pass_option
from tac.rewriter.driver import RuleSet
from tac.rewrites import folding
from tac.support.errors import TacError
from tac.tflite.interface_names import get_named_values

_MAX_ELEMENTS = 2**31 - 1
_SHAPE_ARITHMETIC = RuleSet(
    legalizations=(folding.fold_static_shape, folding.fold_constants),
    canonicalizations=(folding.infer_shape,),
    is_illegal=lambda op: all(tensor.element in ("i1", "i32", "i64") for tensor in result_types(op)),
)


def parse_input_shape(text: str) -> tuple[str, tuple[int, ...]]:
    """`NAME=1,128` or `NAME=1x128`."""
    name, has_shape, listed = text.rpartition("=")
    dimensions = [
        dimension.strip() for dimension in listed.strip("[]() ").replace("x", ",").split(",") if dimension.strip()
    ]
    if not has_shape or not all(
        dimension.isdecimal() and len(dimension) < 10 and int(dimension) for dimension in dimensions
    ):
        raise TacError(f"'{text}' is not of the form NAME=1,128, with positive dimensions")
    return name, tuple(map(int, dimensions))


@dataclass(frozen=True)
class FixInputShapes(Pass):
    """Give dynamic inputs static shapes, and infer the shapes that follow from them."""

    argument = "fix-input-shapes"

    shapes: Sequence[str] = pass_option((), "a list of NAME=1x128")

    def run(self, root: ir.Operation) -> None:
        inputs = [
            (name, function, value)
            for function in get_public_functions(root)
            for name, value in get_named_values(function, "inputs")
        ]
        changed = set()
        for input_name, shape in map(parse_input_shape, self.shapes):
            if not (found := [(function, value) for name, function, value in inputs if name == input_name]):
                names = ", ".join(dict.fromkeys(name for name, _, _ in inputs))
                raise TacError(f"no input is named '{input_name}'; the inputs are: {names[:500]}")
            for function, value in found:
                declared = type_of(value)
                fixed = declared.with_shape(shape)
                if not fixed.fits(declared):
                    dimensions = ",".join(
                        "?" if dimension == DYNAMIC else str(dimension) for dimension in declared.shape or ()
                    )
                    raise TacError(
                        f"the input '{input_name}' has the shape {dimensions}; only its dynamic dimensions can be fixed"
                    )
                if (fixed.elements or 0) > _MAX_ELEMENTS:
                    raise TacError(f"the input '{input_name}' would have more than {_MAX_ELEMENTS} elements")
                value.set_type(to_mlir(fixed, root.context))
                changed.add(get_symbol_name(function))
        for function in get_public_functions(root):
            if get_symbol_name(function) in changed:
                folding.refine_shapes(function)
                apply_and_commit_rules(function, _SHAPE_ARITHMETIC, log=None)
                folding.refine_shapes(function, with_outputs=True)
                update_function_type(function)
