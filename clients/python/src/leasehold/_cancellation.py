"""Cancels the body of an `async with`, and later tells that from a cancellation by anyone else."""

import asyncio
import sys
from typing import Any

MESSAGE = "a lease was lost"


def current_task() -> asyncio.Task[Any]:
    if task := asyncio.current_task():
        return task
    raise RuntimeError("a lock must be used inside a task")


class Body:
    def __init__(self) -> None:
        self._task = current_task()
        self._earlier_requests = _cancelling(self._task)
        self._ambient = sys.exc_info()[1]
        self._is_running = True
        self._was_cancelled = False

    def cancel(self) -> None:
        """Call it from outside the task, so that the error is raised inside the body."""
        if self._is_running:
            self._was_cancelled = True
            _cancel(self._task)

    def leave(self, error: BaseException | None) -> bool:
        """Returns whether `error` is our cancellation, and nobody else's too."""
        self._is_running = False
        if not self._was_cancelled:
            return False
        is_only_request = _uncancel(self._task) <= self._earlier_requests
        is_cancellation = isinstance(error, asyncio.CancelledError)
        return is_only_request and is_cancellation and _began_here(error, self._ambient)


if sys.version_info >= (3, 11):

    def _cancel(task: asyncio.Task[Any]) -> None:
        task.cancel(MESSAGE)

    def _cancelling(task: asyncio.Task[Any]) -> int:
        return task.cancelling()

    def _uncancel(task: asyncio.Task[Any]) -> int:
        return task.uncancel()

    def _began_here(error: BaseException | None, ambient: BaseException | None) -> bool:
        return True  # The task's count covers earlier requests too.

else:
    # A task does not count the requests to cancel it. So we count those from ours onwards, and
    # know an earlier one by its error. Counting all along would take in every handled timeout.

    class _CountingCancel:
        def __init__(self, task: asyncio.Task[Any]) -> None:
            self.requests, self._cancel = 0, task.cancel

        def __call__(self, msg: object = None) -> bool:
            self.requests += 1
            return self._cancel(msg)

    def _cancel(task: asyncio.Task[Any]) -> None:
        vars(task).setdefault("cancel", _CountingCancel(task))
        task.cancel(MESSAGE)

    def _cancelling(task: asyncio.Task[Any]) -> int:
        return getattr(task.cancel, "requests", 0)

    def _uncancel(task: asyncio.Task[Any]) -> int:
        counter: _CountingCancel = vars(task)["cancel"]
        counter.requests -= 1
        if not counter.requests:
            del task.cancel
        return counter.requests

    def _began_here(error: BaseException | None, ambient: BaseException | None) -> bool:
        first = error
        while isinstance(error, asyncio.CancelledError) and error is not ambient:
            first, error = error, error.__context__
        return first is not None and first.args == (MESSAGE,)
