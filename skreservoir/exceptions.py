"""The warnings that skreservoir gives. Bad input raises a plain ``ValueError``."""

__all__ = ["EchoStateWarning", "RetrainedWarning", "SkippedRowsWarning"]


class EchoStateWarning(UserWarning):
    """The reservoir does not forget the state it started from."""


class RetrainedWarning(UserWarning):
    """A forecaster that another release saved was trained again from its stored rows."""


class SkippedRowsWarning(UserWarning):
    """The dates of X show gaps, but the estimator treats rows as consecutive steps."""
