"""Running kernels on a CPU.

A sequence of steps is one compiled loop, which calls each kernel through its address. Inlining
them instead would compile every kernel again for each sequence that it appears in.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from cansweep.kernels.calls import KernelCall
from cansweep.kernels.simd import WIDTH, kernel

_addresses: dict[tuple[Any, bytes], int] = {}  # by kernel and argument types


def run_kernel(call: KernelCall, states: Tensor, *step: int) -> None:
    """Run `call` once, with the random `states` [groups or 1, 4, WIDTH]."""
    call.kernel(*_build_arguments(call, states, *step))


def run_steps(calls: Sequence[KernelCall], step_count: int, states: Tensor) -> None:
    """Run `calls` in order, `step_count` times. `states` [groups, 4, WIDTH] go on throughout."""
    if step_count == 1:
        for call in calls:
            run_kernel(call, states, 0)
        return
    entries = []
    for call in calls:
        arguments = _build_arguments(call, states, 0)
        entries.append((_get_address(call.kernel, arguments), call.period, arguments))
    _repeat_calls(tuple(entries), step_count)


def _build_arguments(call: KernelCall, states: Tensor, *step: int) -> tuple[Any, ...]:
    scratch = np.empty((call.scratch_rows, WIDTH), np.float32)
    return states.numpy(), scratch, *step, *map(_to_numpy, call.arguments)


def _to_numpy(argument: Any) -> Any:
    if hasattr(argument, "_fields"):
        return type(argument)(*map(_to_numpy, argument))
    return argument.numpy() if isinstance(argument, Tensor) else argument


def _get_address(function: Any, arguments: tuple[Any, ...]) -> int:
    """Return the address of the kernel `function` as compiled for `arguments`."""
    key = function, compute_fingerprint(arguments)
    if key not in _addresses:
        signature = tuple(map(numba.typeof, arguments))
        function.compile(signature)
        compiled = function.overloads[signature]
        _addresses[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return _addresses[key]


@intrinsic
def _call_due_kernels(_typing: Any, entries: Any, _step: Any) -> Any:
    """Call each of `entries`, (address, period, arguments), whose period divides `step`."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        for entry_type, entry in zip(
            entries, cgutils.unpack_tuple(builder, values[0]), strict=True
        ):
            address, period, packed = cgutils.unpack_tuple(builder, entry)
            argument_types, arguments = list(entry_type[2]), cgutils.unpack_tuple(builder, packed)
            arguments[2] = builder.sdiv(values[1], period)
            pointer_type = context.call_conv.get_function_type(types.none, argument_types)
            function = builder.inttoptr(address, pointer_type.as_pointer())
            with builder.if_then(cgutils.is_null(builder, builder.srem(values[1], period))):
                context.call_conv.call_function(
                    builder, function, types.none, argument_types, arguments
                )

    return types.none(entries, types.intp), emit


@kernel
def _repeat_calls(entries: Any, step_count: int) -> None:
    for step in range(step_count):
        _call_due_kernels(entries, step)
