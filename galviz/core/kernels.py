"""Compiling inner loops with numba, and caching them between processes."""

import ast
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

# No C code calls these functions, and numba would compile each a second time inside that wrapper.
_OPTIONS: dict[str, Any] = {"no_cfunc_wrapper": True}


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with ``numba.njit``, release the GIL, and cache the machine code on disk.

    numba invalidates its cache only when the kernel's own file changes, although it also compiles
    in functions and constants from other files. The cache directory is therefore named after a
    hash of the kernel's module and of all modules of the same package that it imports.
    """
    source_hash = _hash_sources(function.__module__)
    config: Any = numba.config  # its attributes are created at import
    configured_directory = config.CACHE_DIR
    try:
        for root in _iterate_cache_roots(configured_directory):
            with suppress(OSError):
                directory = root / f"kernels-{source_hash}"
                directory.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=directory).close()  # raises if it is read-only
                config.CACHE_DIR = str(directory)  # read once, by the decorator
                return cast(Function, numba.njit(function, nogil=True, cache=True, **_OPTIONS))
    finally:
        config.CACHE_DIR = configured_directory
    return cast(Function, numba.njit(function, nogil=True, **_OPTIONS))


def compile_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function callable from kernels. A call from Python still runs it as Python."""
    return register_jitable(**_OPTIONS)(function)


def _iterate_cache_roots(configured_directory: str) -> Iterator[Path]:
    """Yield the directories that may hold the cache, in order of preference."""
    if configured_directory:
        yield Path(configured_directory)
    yield Path(__file__).parent / "__pycache__"
    with suppress(RuntimeError):  # the user has no home directory
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "galviz")
    # The cache holds executable code, so no other user may be able to write to it.
    with suppress(OSError, AttributeError):  # Windows has no getuid
        directory = Path(tempfile.gettempdir(), f"galviz-kernels-{os.getuid()}")
        directory.mkdir(mode=0o700, exist_ok=True)
        status = directory.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield directory


@cache
def _hash_sources(module_name: str) -> str:
    """Hash the source of a module and of its transitive imports from the same package."""
    names = [module_name]
    for name in names:
        names += _find_package_imports(name).difference(names)
    return hashlib.sha256(b"".join(map(_read_source, sorted(names)))).hexdigest()[:12]


@cache
def _find_package_imports(module_name: str) -> set[str]:
    """Return the modules of its own package that a module imports at top level, by full name."""
    names = set()
    for node in ast.parse(_read_source(module_name)).body:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)}
    package = module_name.split(".")[0]
    return {name for name in names if name.split(".")[0] == package and name in sys.modules}


def _read_source(module_name: str) -> bytes:
    return Path(str(sys.modules[module_name].__file__)).read_bytes()


_untyped_intrinsic: Callable[..., Any] = intrinsic  # callers omit the typing context


@_untyped_intrinsic
def to_pointers(typing_context: Any, tuple_type: Any) -> Any:
    """Inside a kernel, replace each array of a nested named tuple with a pointer to its data.

    numba updates the reference count of every array in a tuple at each call, which dominates the
    time of small functions. Pointers have no reference count. They take one non-negative index,
    in C order, and have no ``len``. Use this only on an argument that was passed from Python, so
    that the caller keeps the arrays alive.
    """

    def convert_type(value_type: Any) -> Any:
        if isinstance(value_type, types.NamedTuple | types.NamedUniTuple):
            member_types = [convert_type(member) for member in value_type]
            return types.BaseTuple.from_types(member_types, value_type.instance_class)
        if not isinstance(value_type, types.Array):
            return value_type
        if value_type.layout != "C":
            raise numba.TypingError(f"Expected a C-contiguous array, got {value_type}.")
        # A boolean is stored as one byte, which a pointer does not convert.
        is_boolean = value_type.dtype == types.boolean
        return types.CPointer(types.uint8 if is_boolean else value_type.dtype)

    def convert_value(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
        if isinstance(value_type, types.NamedTuple | types.NamedUniTuple):
            members = zip(value_type, cgutils.unpack_tuple(builder, value), strict=True)
            converted = [convert_value(context, builder, *member) for member in members]
            return context.make_tuple(builder, convert_type(value_type), converted)
        if isinstance(value_type, types.Array):
            return cgutils.create_struct_proxy(value_type)(context, builder, value).data
        return value

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return convert_value(context, builder, tuple_type, arguments[0])

    return convert_type(tuple_type)(tuple_type), generate_code
