"""The warnings that skreservoir gives. Bad input raises a plain ``ValueError``."""

__all__ = [
    "EchoStateWarning",
    "IdleParameterWarning",
    "RetrainedWarning",
    "SkippedRowsWarning",
    "UnseenValueWarning",
]


class EchoStateWarning(UserWarning):
    """The reservoir does not forget the state it started from."""


class IdleParameterWarning(UserWarning):
    """A parameter was set, but cannot act beside the others or in the model that was chosen."""


class RetrainedWarning(UserWarning):
    """A forecaster that another release saved was trained again from its stored rows."""


class SkippedRowsWarning(UserWarning):
    """The dates of X show gaps, but the estimator treats rows as consecutive steps."""


class UnseenValueWarning(UserWarning):
    """A regressor has a category or a change that the model has never seen, and so no effect."""
