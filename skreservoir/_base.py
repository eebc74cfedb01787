"""What every estimator shares: a stable saved form, and fits that succeed or change nothing."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, wraps
from inspect import signature
from itertools import takewhile
from numbers import Integral
from traceback import walk_stack
from typing import Any, ClassVar, SupportsIndex, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from skreservoir._saving.state import opened_state, saved_state
from skreservoir.exceptions import IdleParameterWarning

Method = TypeVar("Method", bound=Callable[..., Any])

Idle = Iterator[tuple[Iterable[str], str]]
"""Names of parameters that cannot act, with the words that complete "... cannot act"."""

_PACKAGE = "skreservoir"


def atomic(method: Method) -> Method:
    """Put the estimator's attributes back if `method` fails or is interrupted.

    The method must rebind attributes, and never write into the arrays that they hold.
    """

    @wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = self.__dict__.copy()
        try:
            return method(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


def generator(random_state: Any) -> np.random.Generator:
    """A NumPy generator from what scikit-learn accepts as `random_state`."""
    if random_state is None or isinstance(random_state, Integral):
        return np.random.default_rng(random_state)  # type: ignore[arg-type]
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def _new_estimator(name: str) -> Any:
    """Saved files call this with a public name, and so hold no private module path."""
    return object.__new__(getattr(sys.modules[_PACKAGE], name))


_new_estimator.__module__ = _PACKAGE


class Estimator(BaseEstimator):
    """A scikit-learn estimator that is saved as plain values with a format version."""

    _parameter_constraints: ClassVar[dict[str, Any]]

    _derived: ClassVar[tuple[str, ...]] = ()
    """The attributes that `_derive_again` can work out from the others."""

    _model_revision: ClassVar[int] = 1
    """Raised with each change to what the derived attributes hold or mean."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        name = type(self).__name__
        if getattr(sys.modules[_PACKAGE], name, None) is type(self):
            return _new_estimator, (name,), self.__getstate__()
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        return saved_state(self.__dict__, self._derived, self._model_revision)

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, is_stale = opened_state(state, self._model_revision, type(self).__name__)
        self.__dict__.update(attributes)
        for name, default in _defaults(type(self)).items():  # type: ignore[arg-type]
            if not hasattr(self, name):
                setattr(self, name, default)
        if is_stale:
            self._derive_again()

    def _derive_again(self) -> None:
        raise NotImplementedError

    def _changed_parameters(self) -> dict[str, Any]:
        """Those that are not the very objects of their defaults."""
        given, defaults = vars(self), _defaults(type(self))  # type: ignore[arg-type]
        return {
            name: given[name]
            for name, default in defaults.items()
            if given.get(name, default) is not default
        }

    def _idle_parameters(self) -> Idle:
        """Those that cannot act in this fit, whether they were set or not."""
        yield from ()

    def _warn_of_idle_parameters(self) -> None:
        """For a fit that the user asked for. Each parameter is named once, for its first reason."""
        defaults = _defaults(type(self))  # type: ignore[arg-type]
        left = {
            name
            for name, value in self._changed_parameters().items()
            if not (np.isscalar(value) and value == defaults[name])
        }
        for names, reason in self._idle_parameters():
            if given := sorted(left.intersection(names)):
                left -= set(given)
                warnings.warn(
                    f"{', '.join(given)} cannot act {reason}.",
                    IdleParameterWarning,
                    stacklevel=level_of_caller(),
                )


@lru_cache
def _defaults(estimator: type) -> dict[str, Any]:
    """A subclass may not list every parameter of the classes that it builds on."""
    return {
        name: parameter.default
        for cls in reversed(estimator.__mro__[: estimator.__mro__.index(Estimator)])
        if "__init__" in vars(cls)
        for name, parameter in signature(vars(cls)["__init__"]).parameters.items()
        if parameter.default is not parameter.empty
    }


def level_of_caller() -> int:
    """The `stacklevel` of the first frame outside this package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe(1)))
    return 1 + len(list(takewhile(lambda name: name.split(".")[0] == _PACKAGE, modules)))
