"""Every private or experimental scikit-learn name that the package uses."""

from inspect import signature
from typing import Any

from sklearn.metrics._scorer import _Scorer as Scorer
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    StrOptions,
    validate_parameter_constraints,
    validate_params,
)
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in
from sklearn.utils.validation import _check_sample_weight as check_sample_weight

__all__ = [
    "HasMethods",
    "Interval",
    "Scorer",
    "StrOptions",
    "accepts_sample_weight",
    "check_feature_names_in",
    "check_sample_weight",
    "safe_indexing",
    "validate_parameter_constraints",
    "validate_params",
]


def accepts_sample_weight(scorer: Any) -> bool:
    """Whether a search would pass weights to `scorer`."""
    return "sample_weight" in signature(getattr(scorer, "_score_func", scorer)).parameters
