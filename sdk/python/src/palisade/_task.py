"""Who is calling, as the program claims it."""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Task:
    agent: str | None = None
    human: str | None = None
    scopes: tuple[str, ...] = ()
    session: str | None = None
    lineage: tuple[str, ...] = ()
    # Kept here and not in the `task`, which many threads may be in at once.
    outer: "Task | None" = None

    def handed_to(self, agent: str | None) -> "Task":
        if agent is None or agent == self.agent:
            return self
        lineage = self.lineage if self.agent is None else (*self.lineage, self.agent)
        return replace(self, agent=agent, lineage=lineage)


_NO_TASK = Task()
current = ContextVar("palisade.task", default=_NO_TASK)


@dataclass(kw_only=True)
class task:
    """Claims the calls in a `with` block or a decorated function for `agent`.

    That includes the threads and asyncio tasks that it starts. What is left out is inherited from
    the task around it, whose agent joins the lineage.
    """

    agent: str | None = None
    human: str | None = None
    scopes: Sequence[str] | None = None
    session: str | None = None

    def __enter__(self) -> None:
        if isinstance(self.scopes, str):
            raise TypeError("`scopes` is a list of names, not one name")
        follow_threads()
        outer = current.get()
        inner = replace(
            outer.handed_to(self.agent),
            human=outer.human if self.human is None else self.human,
            scopes=outer.scopes if self.scopes is None else tuple(self.scopes),
            session=outer.session if self.session is None else self.session,
            outer=outer,
        )
        current.set(inner)

    def __exit__(self, *_: object) -> None:
        current.set(current.get().outer or _NO_TASK)

    def __call__(self, function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator runs after its call; put `with task(…)` around its use")

        @functools.wraps(function)
        def within(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def within_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return cast(F, within_async if inspect.iscoroutinefunction(function) else within)


def _within(given: Task, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    token = current.set(given)
    try:
        return work(*args, **kwargs)
    finally:
        current.reset(token)


@functools.cache
def follow_threads() -> None:
    """Python hands context to asyncio tasks, but not to threads or executors."""
    for owner, name, carrying in (
        (threading.Thread, "start", _carrying_start),
        (futures.ThreadPoolExecutor, "submit", _carrying_submit),
        (futures.ProcessPoolExecutor, "submit", _carrying_submit),
    ):
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(carrying(original)))


def _carrying_start(start: Callable[..., Any]) -> Callable[..., Any]:
    def carrying(thread: threading.Thread) -> None:
        given, work = current.get(), thread.run

        def run() -> None:
            # It refers to its thread, which would otherwise wait for the cycle collector.
            vars(thread).pop("run", None)
            _within(given, work)

        if given is not _NO_TASK:
            vars(thread)["run"] = run
        start(thread)

    return carrying


def _carrying_submit(submit: Callable[..., Any]) -> Callable[..., Any]:
    def carrying(executor: futures.Executor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (given := current.get()) is not _NO_TASK:
            work = functools.partial(_within, given, work)
        # A worker that this starts goes on to serve others, and must not keep this task.
        return _within(_NO_TASK, submit, executor, work, *args, **kwargs)

    return carrying
