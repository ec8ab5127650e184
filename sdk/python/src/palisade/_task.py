"""Who is calling, as the program claims it."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    agent: str | None = None
    human: str | None = None
    scopes: tuple[str, ...] = ()
    session: str | None = None
    lineage: tuple[str, ...] = ()

    def handed_to(self, agent: str | None) -> "Task":
        if agent is None or agent == self.agent:
            return self
        lineage = self.lineage if self.agent is None else (*self.lineage, self.agent)
        return replace(self, agent=agent, lineage=lineage)


_NO_TASK = Task()
current = ContextVar("palisade.task", default=_NO_TASK)


@contextmanager
def task(
    *,
    agent: str | None = None,
    human: str | None = None,
    scopes: Sequence[str] | None = None,
    session: str | None = None,
) -> Iterator[None]:
    """Claims the calls in this block, and in the threads and tasks that it starts, for `agent`.

    What is left out is inherited from the task around it, whose agent joins the lineage.
    """
    if isinstance(scopes, str):
        raise TypeError("`scopes` is a list of names, not one name")
    follow_threads()
    outer = current.get()
    inner = replace(
        outer.handed_to(agent),
        human=outer.human if human is None else human,
        scopes=outer.scopes if scopes is None else tuple(scopes),
        session=outer.session if session is None else session,
    )
    token = current.set(inner)
    try:
        yield
    finally:
        current.reset(token)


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
