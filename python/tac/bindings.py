"""Which MLIR bindings are in use, and a ready Context. No other file names a bindings package."""

from __future__ import annotations

import ctypes
import functools
import importlib
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tac.support.errors import TacError

__all__ = [
    "PACKAGE",
    "Caches",
    "cache_ir",
    "caching",
    "check_same_bindings",
    "create_context",
    "get_address",
    "ir",
    "passmanager",
    "prepare_context",
    "rewrite",
]

_DEFAULT_PACKAGE = "litert_converter.mlir"
_KNOWN_PACKAGES = (_DEFAULT_PACKAGE, "mlir", "iree.compiler")
_DIALECTS_WITHOUT_MODULES = ("pdl", "quant", "stablehlo", "tf", "tfl", "tfl_opaque", "vhlo")
_REGISTER_PDL_SYMBOL = "_ZN4mlir15DialectRegistry6insertINS_3pdl10PDLDialectENS_10pdl_interp16PDLInterpDialectEJEEEvv"

PACKAGE = os.environ.get("TAC_MLIR_PACKAGE") or next(
    (name for name in _KNOWN_PACKAGES if f"{name}.ir" in sys.modules), _DEFAULT_PACKAGE
)


def _import_bindings() -> tuple[Any, Any, Any]:
    if PACKAGE == _DEFAULT_PACKAGE:  # It logs a banner on import unless told otherwise.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    try:
        modules = [importlib.import_module(f"{PACKAGE}.{name}") for name in ("ir", "passmanager", "_mlir_libs._mlir")]
    except ImportError as error:
        raise TacError(
            f"cannot import the MLIR bindings '{PACKAGE}' ({error}); install them, "
            "or set TAC_MLIR_PACKAGE to bindings of LLVM 22 or later"
        ) from None
    if not hasattr(modules[1], "ExternalPass"):
        raise TacError(f"the MLIR bindings '{PACKAGE}' cannot run Python passes; LLVM 22 or later is needed")
    # The bindings retry a failing import for every op of a dialect that has no Python module: 17 us an op.
    directories = importlib.import_module(f"{PACKAGE}.dialects").__path__
    for dialect in _DIALECTS_WITHOUT_MODULES:
        if not any(next(Path(directory).glob(f"{dialect}*"), None) for directory in directories):
            name = f"{PACKAGE}.dialects.{dialect}"
            sys.modules.setdefault(name, types.ModuleType(name))
    return modules[0], modules[1], modules[2].rewrite


if TYPE_CHECKING:
    from litert_converter.mlir import ir, passmanager, rewrite
else:
    ir, passmanager, rewrite = _import_bindings()


_CAPSULE_POINTER_OFFSET = object.__basicsize__
"""The pointer is a capsule's first field. Calling `PyCapsule_GetPointer` through ctypes takes three times as long."""
_read_pointer = ctypes.c_size_t.from_address


def get_address(item: Any) -> int:
    """The C++ object behind a Python one, through the capsule that the bindings offer to C extensions."""
    if address := getattr(item, "address", 0):  # A record of `ir/records.py`.
        return address
    capsule = item._CAPIPtr
    return _read_pointer(id(capsule) + _CAPSULE_POINTER_OFFSET).value


def check_same_bindings(item: object, expected_type: type) -> None:
    """Each build of the bindings has classes of its own, and only one build serves a process."""
    if not isinstance(item, expected_type):
        other = type(item).__module__.partition("._mlir")[0]
        raise TacError(
            f"TAC is running on the MLIR bindings '{PACKAGE}', but was given a {type(item).__name__} from '{other}'; "
            "import your bindings before tac, or name them in TAC_MLIR_PACKAGE"
        )


def create_context() -> ir.Context:
    """A context that can hold any model that TAC reads."""
    context = ir.Context()
    context.enable_multithreading(False)  # Python passes hold the GIL, so threads only add their start-up.
    if PACKAGE == _DEFAULT_PACKAGE:
        importlib.import_module(f"{PACKAGE}._mlir_libs.converter_api_ext").prepare_mlir_context(context)
    context.allow_unregistered_dialects = True
    prepare_context(context)
    return context


def prepare_context(context: ir.Context) -> None:
    """Give a context what TAC's passes need: PDL, and room for ops that the `tfl` dialect rejects.

    Other bindings have PDL from the start, and forbid changing a context while a pass runs.
    """
    if PACKAGE == _DEFAULT_PACKAGE and not context.is_registered_operation("pdl.pattern"):
        context.allow_unregistered_dialects = True
        context.append_dialect_registry(_create_pdl_registry())
        context.load_all_available_dialects()


def _create_pdl_registry() -> ir.DialectRegistry:
    """The default bindings link PDL in, but offer no Python call that registers it."""
    registry = ir.DialectRegistry()
    library = next(Path(ir.__file__).parents[1].glob("libLiteRTCompilerMLIR.*"))
    register = ctypes.CDLL(str(library))[_REGISTER_PDL_SYMBOL]
    register.restype = None
    register(ctypes.c_void_p(get_address(registry)))
    return registry


_Function = TypeVar("_Function", bound=Callable[..., Any])


class Caches(dict[Callable[..., Any], Callable[..., Any]]):
    """The memoized form of each `cache_ir` function, for one compilation. IR objects in it keep their context alive."""

    def __missing__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.setdefault(function, functools.lru_cache(maxsize=None, typed=True)(function))


_active_caches: ContextVar[Caches | None] = ContextVar("caches", default=None)


def cache_ir(function: _Function) -> _Function:
    """Memoize `function` in the active `Caches`. It takes positional arguments. Outside `caching`, nothing is kept."""
    get_caches = _active_caches.get

    def call_memoized(*arguments: Any) -> Any:
        caches = get_caches()
        return function(*arguments) if caches is None else caches[function](*arguments)

    def call_memoized_unary(argument: Any) -> Any:  # The most frequent calls; `*arguments` would double their cost.
        caches = get_caches()
        return function(argument) if caches is None else caches[function](argument)

    is_unary = function.__code__.co_argcount == 1 and not function.__code__.co_flags & inspect.CO_VARARGS
    return cast(_Function, functools.wraps(function)(call_memoized_unary if is_unary else call_memoized))


@contextmanager
def caching(caches: Caches | None = None) -> Iterator[None]:
    """Activate `caches` in this thread. By default it keeps the active caches, or creates some for the block."""
    active = _active_caches.get() if caches is None else caches
    token = _active_caches.set(Caches() if active is None else active)
    try:
        yield
    finally:
        _active_caches.reset(token)
