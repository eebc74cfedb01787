"""Progress bars for the long loops under a method, if its estimator is verbose."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

from tqdm import tqdm

Item = TypeVar("Item")
Method = TypeVar("Method", bound=Callable[..., Any])

_is_verbose = ContextVar("is_verbose", default=False)


def shows_progress(method: Method) -> Method:
    @wraps(method)
    def shown(self: Any, *args: Any, **kwargs: Any) -> Any:
        token = _is_verbose.set(bool(getattr(self, "verbose", False)))
        try:
            return method(self, *args, **kwargs)
        finally:
            _is_verbose.reset(token)

    return cast(Method, shown)


def progress(items: Iterable[Item], title: str) -> Iterable[Item]:
    if _is_verbose.get() and (items := list(items)):
        return cast(Iterable[Item], tqdm(items, title))
    return items
