"""Functions that run only when policy allows."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar, overload

from ._arguments import receiver
from ._calls import Call, begin, finish, tool_call

F = TypeVar("F", bound=Callable[..., Any])
Describe = Callable[..., Mapping[str, Any]]


@overload
def guard(function: F, /, *, name: str | None = None, action: Describe | None = None) -> F: ...
@overload
def guard(*, name: str | None = None, action: Describe | None = None) -> Callable[[F], F]: ...
def guard(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    action: Describe | None = None,
) -> Any:
    """Makes a function, sync or async, raise `PalisadeError` in place of running unless allowed.

    Policy sees `Tool::"sdk/NAME"` and the paths and addresses in its arguments. Or give `action`,
    which takes the same arguments and says what the function does with them.
    """
    if function is None:
        return functools.partial(guard, name=name, action=action)
    signature, tool = inspect.signature(function), name or getattr(function, "__name__", None)
    if not tool:
        raise TypeError("this function has no name for policy to go by; give `name`")

    def call_of(args: Any, kwargs: Any) -> Call:
        call = tool_call(tool, _named(function, args, kwargs))
        if action:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            call["action"], call["tool"] = action(*bound.args, **bound.kwargs), tool
        return call

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        with gated(call_of(args, kwargs)):
            return function(*args, **kwargs)

    @functools.wraps(function)
    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        async with gated_async(call_of(args, kwargs)):
            return await function(*args, **kwargs)

    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    return guarded_async if is_async else guarded


def _named(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    """Every argument by its parameter's name, those bound beforehand too."""
    if isinstance(function, functools.partial):
        return _named(function.func, (*function.args, *args), function.keywords | kwargs)
    if inspect.ismethod(function):
        return _named(function.__func__, (function.__self__, *args), kwargs)
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return {k: receiver(it) if k in ("self", "cls") else it for k, it in bound.arguments.items()}


@contextmanager
def gated(call: Call) -> Iterator[None]:
    begun, exit = begin(call), 1
    try:
        yield
        exit = 0
    finally:
        finish(begun, exit)


@asynccontextmanager
async def gated_async(call: Call) -> AsyncIterator[None]:
    begun, exit = await asyncio.to_thread(begin, call), 1
    try:
        yield
        exit = 0
    finally:
        await asyncio.to_thread(finish, begun, exit)
