"""Tells objects that the process has forked.

A forked child has none of its parent's threads, but it has copies of its locks, sockets and open files. An object that
owns any of those registers here, so that it can start afresh in the child.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

Owner = TypeVar("Owner")


class _Handlers(NamedTuple, Generic[Owner]):
    in_child: Callable[[Owner], object]
    before: Callable[[Owner], object] | None
    in_parent: Callable[[Owner], object] | None


_owners: weakref.WeakKeyDictionary[Any, _Handlers[Any]] = weakref.WeakKeyDictionary()
_forking: list[tuple[Any, _Handlers[Any]]] = []
_lock = threading.RLock()


def on_fork(
    owner: Owner,
    in_child: Callable[[Owner], object],
    *,
    before: Callable[[Owner], object] | None = None,
    in_parent: Callable[[Owner], object] | None = None,
) -> None:
    """Call `in_child(owner)` in every child that this process forks, for as long as `owner` lives.

    `before(owner)` is called just before the fork, and `in_parent(owner)` in the parent just after it. Give plain
    functions, as in `on_fork(self, Pool._reset)`, since a bound method would keep the owner alive. The owner must be
    hashable, and registering it again replaces its handlers.
    """
    with _lock:
        _owners[owner] = _Handlers(in_child, before, in_parent)


def _before() -> None:
    _lock.acquire()
    for owner, handlers in list(_owners.items()):
        _forking.append((owner, handlers))
        if handlers.before:
            handlers.before(owner)


def _after(*, in_child: bool) -> None:
    try:
        while _forking:
            owner, handlers = _forking.pop()
            if handler := handlers.in_child if in_child else handlers.in_parent:
                handler(owner)
    finally:
        _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(in_child=False), after_in_child=lambda: _after(in_child=True)
    )
