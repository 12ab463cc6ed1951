"""The compiler process: it prints, as JSON, the object code of some modules' kernels. `building` starts it."""

from __future__ import annotations

import base64
import importlib
import inspect
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types
from numba.extending import intrinsic

from .intrinsics import INLINED, KERNELS, OPTIONS, array_at

_PARAMETERS = {
    "int": ("int64", 0),
    "Bytes": ("uint8", 1),
    "Shorts": ("uint16", 1),
    "Words": ("uint32", 1),
    "Ints": ("int64", 1),
    "Table": ("int64", 2),
}


def _unpacker(parameters: list[tuple[str, int]]) -> Any:
    """An intrinsic that rebuilds the arguments from the words that `runtime` lays out."""
    kinds = [types.Array(getattr(types, name), ndim, "C") if ndim else types.int64 for name, ndim in parameters]
    arguments = types.Tuple(kinds)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        frame = builder.inttoptr(args[0], args[0].type.as_pointer())
        count = sum(1 + ndim for _, ndim in parameters)
        words = (builder.load(builder.gep(frame, [args[0].type(i)])) for i in range(count))
        values = [
            array_at(context, builder, kind, next(words), [next(words) for _ in range(ndim)]) if ndim else next(words)
            for kind, (_, ndim) in zip(kinds, parameters, strict=True)
        ]
        return context.make_tuple(builder, arguments, values)

    return intrinsic(lambda typing, frame: (arguments(types.int64), generate))


def _target_machine() -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    cpu, features = os.environ["NUMBA_CPU_NAME"], os.environ["NUMBA_CPU_FEATURES"]
    return target.create_target_machine(cpu, features, 3, relocation, "jitdefault", jit=True)


def _compile(function: Callable[..., int]) -> dict[str, Any]:
    parameters = [_PARAMETERS[p.annotation] for p in inspect.signature(function).parameters.values()]
    unpack = _unpacker(parameters)
    entry = numba.njit("int64(int64)", **OPTIONS)(lambda frame: function(*unpack(frame)))
    (result,) = entry.overloads.values()
    symbol = result.fndesc.mangled_name
    module = llvm.parse_assembly(entry.inspect_llvm(result.signature.args))
    for defined in (*module.functions, *module.global_variables):
        if defined.name == symbol:  # Numba's own name is unique only within this process.
            defined.name = symbol = f"batchmill_{function.__name__}"
        elif not defined.is_declaration:
            defined.linkage = "internal"
    for defined in module.functions:
        if any(f"{len(name)}{name}B" in defined.name for name in INLINED):  # as Numba mangles names
            defined.add_function_attribute("alwaysinline")
    machine = _target_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    code = base64.b64encode(machine.emit_object(module)).decode()
    return {"name": function.__name__, "parameters": parameters, "symbol": symbol, "code": code}


def main(names: list[str]) -> None:
    modules = [importlib.import_module(f"{__package__}.{name}").__name__ for name in names]
    json.dump([_compile(function) for function in KERNELS if function.__module__ in modules], sys.stdout)
    sys.stdout.flush()
    os._exit(0)  # Taking Numba apart takes a second.
