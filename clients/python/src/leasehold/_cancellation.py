"""Cancels the body of an `async with`, and later tells that from a cancellation by anyone else."""

import asyncio
import sys
import traceback
import weakref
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
        self._handled_on_entry = sys.exc_info()[1]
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
        return (
            self._was_cancelled
            and _uncancel(self._task) <= self._earlier_requests
            and isinstance(error, asyncio.CancelledError)
            and not _has_uncounted_request(self._task, error, self._handled_on_entry)
        )


if sys.version_info >= (3, 11):

    def _cancelling(task: asyncio.Task[Any]) -> int:
        return task.cancelling()

    def _uncancel(task: asyncio.Task[Any]) -> int:
        return task.uncancel()

    def _cancel(task: asyncio.Task[Any]) -> None:
        task.cancel(MESSAGE)

    def _has_uncounted_request(task: Any, error: Any, handled_on_entry: object) -> bool:
        return False

else:
    # Here a task does not count the requests to cancel it. We count our own, and find others by
    # the traces that they leave. Those are private, but 3.10 will not change any more.
    _requests: weakref.WeakKeyDictionary[asyncio.Task[Any], int] = weakref.WeakKeyDictionary()

    def _cancelling(task: asyncio.Task[Any]) -> int:
        return _requests.get(task, 0)

    def _uncancel(task: asyncio.Task[Any]) -> int:
        _requests[task] -= 1
        return _requests[task]

    def _cancel(task: Any) -> None:
        if not _is_about_to_be_cancelled(task):
            task.cancel(MESSAGE)
            task._cancel_message = MESSAGE  # A request that merges with ours overwrites it.
        elif not _cancelling(task):
            task._cancel_message = None
        _requests[task] = _cancelling(task) + 1

    def _is_about_to_be_cancelled(future: Any) -> bool:
        while isinstance(future, asyncio.Task) and not future.done():
            if future._must_cancel:  # type: ignore[attr-defined]
                return True
            future = future._fut_waiter  # type: ignore[attr-defined]
        return bool(future and future.cancelled())

    def _has_uncounted_request(task: Any, error: Any, handled_on_entry: object) -> bool:
        while isinstance(earlier := error.__context__, asyncio.CancelledError):
            if earlier is handled_on_entry:
                break
            # It came while a frame was handling the earlier one, and not merely from an inner task.
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            is_second = earlier.__traceback__ and earlier.__traceback__.tb_frame in frames
            if is_second and not error.args == earlier.args == (MESSAGE,):
                return True
            error = earlier
        began_elsewhere = earlier is None and error.args != (MESSAGE,)
        return bool(began_elsewhere or task._cancel_message != MESSAGE)
