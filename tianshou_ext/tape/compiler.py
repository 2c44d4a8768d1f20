"""LLVM's compiler, which numba brings along, and a folder that keeps its machine code between runs."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba.misc.appdirs import user_cache_dir

from tianshou_ext.tape.codegen import Code

_machine_code: dict[str, bytes] = {}  # by a module's name, on its way into or out of the compiler


@cache
def processor_features() -> Any:
    return binding.get_host_cpu_features()


@cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(
        binding.get_host_cpu_name(), processor_features().flatten(), jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.set_object_cache(
        lambda module, code: _machine_code.update({module.name: code}),
        lambda module: _machine_code.get(module.name),
    )
    return engine


@cache
def _folder() -> Path:
    """Named after all that decides the machine code."""
    sources = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    machine = binding.get_process_triple(), binding.get_host_cpu_name(), processor_features().flatten()
    root = numba.config.CACHE_DIR or user_cache_dir("tianshou-ext", appauthor=False)
    return Path(root) / _digest(repr((sources, machine, binding.llvm_version_info)).encode()).hex()


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def _read(name: str) -> bytes | None:
    """A file that is missing, or is not as it was written, is passed over."""
    with suppress(OSError):
        saved = (_folder() / name).read_bytes()
        return saved[16:] if saved[:16] == _digest(name.encode() + saved[16:]) else None
    return None


def _write(name: str, code: bytes) -> None:
    with suppress(OSError):  # it would only save time
        _folder().mkdir(parents=True, exist_ok=True)
        (_folder() / name).write_bytes(_digest(name.encode() + code) + code)


def compiled(write: Callable[..., None]) -> Callable[..., int]:
    """`write(code, *arguments)` writes a function. The result gives its address for those `arguments`."""

    @wraps(write)
    @cache
    def address(*arguments: Any) -> int:
        name = f"loop{_digest(repr((write.__name__, arguments)).encode()).hex()}"
        module = ir.Module()
        if saved := _read(name):
            _machine_code[name] = saved
        else:
            write(code := Code(module, name), *arguments)
            code.finish()
        module.triple = binding.get_process_triple()
        parsed = binding.parse_assembly(str(module))
        parsed.name = name
        _engine().add_module(parsed)
        _engine().finalize_object()
        if (used := _machine_code.pop(name)) != saved:
            _write(name, used)
        return _engine().get_function_address(name)

    return address
