"""An index loop that costs two GPU instructions per iteration.

numba's `range` divides to count its iterations, and its signed values make every array access check
for a negative index. Together these were a quarter of a sweep's instructions.
"""

from typing import Any

from numba.cuda import cgutils, types
from numba.cuda.core.imputils import RefType, iternext_impl
from numba.cuda.extending import intrinsic, lower_builtin, models, register_model

_INDEX = types.uint32


class _StridedIterator(types.SimpleIteratorType):
    """The iterator state of a strided_range range."""


class _StridedRange(types.SimpleIterableType):
    """The start, stop and step of a strided_range range."""


_ITERATOR_TYPE = _StridedIterator("strided_iterator", _INDEX)
_RANGE_TYPE = _StridedRange("strided_range", _ITERATOR_TYPE)


@register_model(_StridedRange)
class _StridedRangeModel(models.StructModel):
    def __init__(self, manager: Any, numba_type: _StridedRange) -> None:
        super().__init__(
            manager, numba_type, [("start", _INDEX), ("stop", _INDEX), ("step", _INDEX)]
        )


@register_model(_StridedIterator)
class _StridedIteratorModel(models.StructModel):
    def __init__(self, manager: Any, numba_type: _StridedIterator) -> None:
        members = [("next", types.EphemeralPointer(_INDEX)), ("stop", _INDEX), ("step", _INDEX)]
        super().__init__(manager, numba_type, members)


@intrinsic
def strided_range(_typing: Any, _start: Any, _stop: Any, _step: Any) -> Any:
    """Return `range(start, stop, step)`, for values from 0 to 2^31."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        bounds = context.make_helper(builder, _RANGE_TYPE)
        bounds.start, bounds.stop, bounds.step = values
        return bounds._getvalue()

    return _RANGE_TYPE(_INDEX, _INDEX, _INDEX), emit


@lower_builtin("getiter", _StridedRange)
def _create_iterator(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    bounds = context.make_helper(builder, _RANGE_TYPE, values[0])
    iterator = context.make_helper(builder, _ITERATOR_TYPE)
    iterator.next = cgutils.alloca_once_value(builder, bounds.start)
    iterator.stop, iterator.step = bounds.stop, bounds.step
    return iterator._getvalue()


@lower_builtin("iternext", _StridedIterator)
@iternext_impl(RefType.UNTRACKED)
def _advance_iterator(
    context: Any, builder: Any, _signature: Any, values: Any, result: Any
) -> None:
    iterator = context.make_helper(builder, _ITERATOR_TYPE, values[0])
    index = builder.load(iterator.next)
    result.set_valid(builder.icmp_unsigned("<", index, iterator.stop))
    result.yield_(index)
    builder.store(builder.add(index, iterator.step), iterator.next)
