"""Starts the engine on first use, stops it after the last, and leaves it behind in a fork."""

import asyncio
import os
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._arguments import Duration, integer, period
from ._engine import Engine
from ._servers import Server
from ._transport import Transport
from .errors import Cancelled

P = ParamSpec("P")
T = TypeVar("T")
Operation = Callable[Concatenate[Engine, P], Coroutine[Any, Any, T]]

CANCEL_POLL = 0.05


class Host(ABC):
    """Locks and leases refer to this, so they work on after their Client has been collected."""

    def __init__(self, servers: Sequence[Server], timeout: Duration, max_waits: int) -> None:
        self.servers, self._timeout = servers, period("timeout", timeout)
        self._max_waits = integer("max_waits", max_waits, 0)
        self.is_closed = False
        self._is_orphaned = False
        self._reset()
        _hosts.add(self)

    def orphan(self) -> None:
        """The Client is gone, so nobody will close it."""
        self._is_orphaned = True
        self._stop_if_unused()

    def leave_to_parent(self) -> None:
        if engine := self._engine:
            _inherited.append(engine)
            for link in engine.transport.links:
                link.disown()
        self._reset()

    @abstractmethod
    def call_back(self, callback: Callable[[], object]) -> None:
        """Runs the application's callback where it cannot hold up the engine."""

    @abstractmethod
    def _start(self) -> Engine: ...

    @abstractmethod
    def _stop(self, engine: Engine) -> None: ...

    def _reset(self) -> None:
        self._lock = threading.RLock()  # The garbage collector may call `orphan` at any point.
        self._engine: Engine | None = None
        self._callers = 0

    def _new_engine(self, loop: asyncio.AbstractEventLoop) -> Engine:
        transport = Transport(self.servers, self._timeout, self._max_waits)
        return Engine(loop, transport, self._stop_if_unused)

    def _enter(self) -> Engine:
        """Pair it with `_leave`, also if it raises."""
        with self._lock:
            self._callers += 1
            if self.is_closed:
                raise Cancelled("the client is closed")
            if not self._engine or self._engine.loop.is_closed():
                self._engine = self._start()
            return self._engine

    def _leave(self) -> Engine | None:
        with self._lock:
            self._callers -= 1
            return self._stop_if_unused()

    def _stop_if_unused(self) -> Engine | None:
        with self._lock:
            if self._is_orphaned and not self._callers and self._engine:
                return None if self._engine.is_busy else self._stop_now()
            return None

    def _stop_now(self) -> Engine | None:
        with self._lock:
            engine, self._engine = self._engine, None
            if not engine or engine.loop.is_closed():
                return None
            self._stop(engine)
            return engine


class LoopHost(Host):
    """Runs the engine on the application's event loop."""

    async def run(self, operation: Operation[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            engine = self._enter()
            if engine.loop is not asyncio.get_running_loop():
                raise RuntimeError("this client is in use on another event loop")
            job = engine.start(operation(engine, *args, **kwargs))
            try:
                await asyncio.wait([job])
            except asyncio.CancelledError:
                await asyncio.shield(engine.start(engine.withdraw(job)))
                raise
            return _result(job)
        finally:
            if self._leave():
                await asyncio.shield(self._closing)

    async def close(self) -> None:
        self.is_closed = True
        if self._stop_now():
            await asyncio.shield(self._closing)

    def call_back(self, callback: Callable[[], object]) -> None:
        def call() -> None:
            if asyncio.iscoroutine(result := callback()):
                _keep_until_done(asyncio.create_task(result))

        asyncio.get_running_loop().call_soon(call)

    def _start(self) -> Engine:
        return self._new_engine(asyncio.get_running_loop())

    def _stop(self, engine: Engine) -> None:
        def begin() -> None:
            task = _keep_until_done(engine.loop.create_task(engine.close()))
            task.add_done_callback(lambda _: closing.set_result(None))

        self._closing = closing = engine.loop.create_future()
        engine.loop.call_soon_threadsafe(begin)


class _ThreadLoop(asyncio.SelectorEventLoop):
    thread: threading.Thread

    def start_thread(self, engine: Engine) -> None:
        # The thread refers to the engine, so that an exit does not tear it down while it runs.
        self.thread = threading.Thread(
            target=self._serve, args=[engine], name="leasehold", daemon=True
        )
        self.thread.start()

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> Any:  # type: ignore[override]
        """Looks up host names. A thread pool would refuse to once the main thread has ended."""
        result: Future[T] = Future()

        def work() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(func(*args))
                except Exception as error:
                    result.set_exception(error)

        threading.Thread(target=work, name="leasehold-lookup", daemon=True).start()
        return asyncio.wrap_future(result, loop=self)

    def _serve(self, _: Engine) -> None:
        self.run_forever()
        self.close()


class ThreadHost(Host):
    """Runs the engine on a thread of its own."""

    def run(self, operation: Operation[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return self.run_until(None, operation, *args, **kwargs)

    def run_until(
        self,
        cancel: threading.Event | None,
        operation: Operation[P, T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        jobs: list[asyncio.Task[T]] = []
        ended: Future[None] = Future()
        withdrawn: Future[None] = Future()

        def start() -> None:
            jobs.append(engine.start(operation(engine, *args, **kwargs)))
            jobs[0].add_done_callback(lambda _: ended.set_result(None))

        def withdraw() -> None:
            if not jobs:
                return withdrawn.set_result(None)
            withdrawal = engine.start(engine.withdraw(jobs[0]))
            withdrawal.add_done_callback(lambda _: withdrawn.set_result(None))

        try:
            engine = self._enter()
            try:
                _require_no(cancel)
                if not self._post(engine, start):
                    raise Cancelled("the client is closed")
                while not wait([ended], CANCEL_POLL if cancel else None).done:
                    _require_no(cancel)
            except BaseException:  # KeyboardInterrupt too.
                if self._post(engine, withdraw):
                    withdrawn.result()
                raise
            return _result(jobs[0])
        finally:
            _join(self._leave())

    def close(self) -> None:
        self.is_closed = True
        _join(self._stop_now())

    def call_back(self, callback: Callable[[], object]) -> None:
        threading.Thread(target=callback, name="leasehold-callback", daemon=True).start()

    def _post(self, engine: Engine, callback: Callable[[], None]) -> bool:
        """Runs it on the engine's thread, unless that has been told to stop."""
        with self._lock:
            if engine is self._engine:
                engine.loop.call_soon_threadsafe(callback)
            return engine is self._engine

    def _start(self) -> Engine:
        loop = _ThreadLoop()
        engine = self._new_engine(loop)
        loop.start_thread(engine)
        return engine

    def _stop(self, engine: Engine) -> None:
        closing = asyncio.run_coroutine_threadsafe(engine.close(), engine.loop)
        closing.add_done_callback(lambda _: engine.loop.call_soon_threadsafe(engine.loop.stop))


def _require_no(cancel: threading.Event | None) -> None:
    if cancel and cancel.is_set():
        raise Cancelled("the wait was cancelled")


def _result(job: asyncio.Task[T]) -> T:
    if job.cancelled():
        raise Cancelled("the client was closed")
    return job.result()


def _join(stopped: Engine | None) -> None:
    if stopped and isinstance(stopped.loop, _ThreadLoop):
        stopped.loop.thread.join()


def _keep_until_done(task: asyncio.Task[T]) -> asyncio.Task[T]:
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def _after_fork() -> None:
    for host in _hosts:
        host.leave_to_parent()


_hosts: weakref.WeakSet[Host] = weakref.WeakSet()
_tasks: set[asyncio.Task[Any]] = set()  # The loop refers to its tasks only weakly.
# Never collected, because their finalizers would act on an event loop that is the parent's.
_inherited: list[Engine] = []

if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
