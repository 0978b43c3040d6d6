"""Binds kernels to their buffers once, so that a live block allocates nothing and makes few Python calls.

A function that takes a `dispatch` allocates its outputs and passes each kernel call to it. `call_now` computes the
outputs immediately. `Schedule.add_call` defers the calls, which can then be repeated on new contents of the inputs.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core.dispatcher import Dispatcher

Dispatch = Callable[..., None]
call_now: Dispatch = operator.call
BindingT = TypeVar("BindingT")
MAX_SHORT_HOPS = 4  # Longer blocks amortize the cost of their calls.


class Schedule(list[tuple[Callable[..., Any], tuple[Any, ...]]]):
    """(function, arguments) pairs in execution order. Values that change between runs must be held in arrays."""

    def add_call(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.append((function, arguments))

    def resolve_kernels(self) -> None:
        """Replace each kernel by its compiled version, so that numba does not infer argument types in every run."""
        for index, (function, arguments) in enumerate(self):
            if isinstance(function, Dispatcher):
                self[index] = function.compile(tuple(map(numba.typeof, arguments))), arguments


class BindingCache(dict[tuple[Any, ...], BindingT]):
    """Keys start with a hop count. It keeps every short block's binding, and only the latest long one."""

    def add_binding(self, key: tuple[Any, ...], binding: BindingT) -> BindingT:
        if key[0] > MAX_SHORT_HOPS:
            for long_key in [other for other in self if other[0] > MAX_SHORT_HOPS]:
                del self[long_key]
        self[key] = binding
        return binding
