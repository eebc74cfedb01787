"""The constants that shape the shared features and the direct strategy, each with its reason.

Those marked "fitted" were chosen on validation windows. ``python -m benchmarks.ablations`` halves
and doubles each number in turn, and reports the cost.
"""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass
class Tuning:
    # Scale
    power_rows: float = 2.0
    """Fitted. The most rows of evidence for the Box-Cox power of monthly and coarser series, whose
    trends compound over long horizons in logs. Finer series use half their rows."""
    least_log: float = 0.15
    """Fitted. Under this share of its mean, neither y nor a covariate is taken in logs."""
    least_rare_log: float = 0.05
    """The same for y where such values are rare, as on a holiday: they scale with the level."""
    intermittent: float = 0.25
    """The share of zeros from which the median is too near zero to plan with."""

    # Events
    rule_costs: tuple[float, ...] = (5.0, 4.5, 3.0, 7.0, 7.0, 4.0, 3.0, 3.0, 5.0, 4.0)
    """Minus the log prior odds of a rule in each family: about the log of the family's size."""
    variation: float = 0.2
    """Fitted. How much one event's effect varies between its occurrences, over its size."""
    holiday_scepticism: float = 1.0
    """Fitted. The pull of events towards no effect, which is weaker where the user names them."""

    # Effects
    level_rows: int = 14
    """Fitted. The fewest rows over which the level is taken to be steady."""
    huber: float = 2.5
    """Fitted. Deviations past which an error has a bounded pull."""
    most_memory: float = 0.3
    """Fitted. The most autocorrelation for which a regression's evidence is discounted."""
    keenness: float = 1.5
    """Fitted. Offsets part of that discount, and of the one for shocks that series share."""
    slack: float = 3.0
    """Fitted. Widens the prior of each effect that the evidence keeps, since the scepticism
    that drops useless ones also shrinks the rest."""
    own_multiple: float = 0.2
    """Fitted. The prior deviation of a window's multiple of a shared effect."""
    own_rows: float = 1000.0
    """Fitted. The memory of a window's own effects."""

    # The year
    year_bands: tuple[int, ...] = (7, 28, 105, 365)
    """Fitted. Widths in days of the moving averages whose differences are the bands."""
    year_keenness: float = 4.0
    """Fitted. Independent values in the width of a band."""

    # Regimes
    least_shift: float = 9.0
    """Six standard deviations, in median absolute changes of level: chance never gives one."""
    least_jump: float = 6.0
    """Fitted. The same for a shift against the median change from row to row."""
    least_anomaly: float = 7.0
    """Fitted. Mean absolute departures from the local median that make a row an anomaly."""
    seen_once: float = 0.08
    """The chance that what the only earlier year had returns: inside a 90% band, outside 80%."""

    # The readout
    n_units: int = 200
    """Fitted. What ``n_units="auto"`` means."""
    slowest_leak: float = 0.05
    """Fitted. The slowest rate of ``leak_rate="auto"``."""
    trend_gates: float = 4.0
    query_gates: float = 1.8
    """Fitted. The prior size of all gates on one departure, over that of its plain weight."""
    row_weight: float = 0.04
    """Fitted, so that ``alpha=1`` is a good penalty."""
    least_gain: float = 0.02
    """Fitted. The share of the held-out error that a further Newton step must save."""
    origins: float = 10.0
    """Fitted. Origins over the root of a series' rows: those that lie close say much the same."""
    freshness: float = 0.15
    """Fitted. How far past its cut a fold serves, over its rows: older profiles teach the readout
    corrections that a fresh forecast does not need."""
    hourly_days: int = 400
    """Fitted. The days from which the readout of a time of day learns, and its memory."""
    hourly_penalty: float = 0.5
    """Fitted. Its ridge penalty for ``alpha=1``."""


TUNING = Tuning()


class ClosureTuning(NamedTuple):
    """A tuple, which compiled code can read."""

    by_chance: float = 1e-4
    """A run of zeros that chance gives less often than this is a closure."""
    certain: float = 0.9
    """Past this probability a closed time is exactly zero, in its quantiles too."""
    change: float = 0.02
    """The prior odds that a day which has had sales is closed now, over one that never had."""
    even_days: float = 5.0
    """Days of zeros after which staying closed is as likely as opening: longer than a holiday."""
    half_life: float = 4.0
    """A closure without a known cause is half as likely after this many times its length so far:
    two weeks of zeros are forecast for six more."""
    one_off: float = 0.02
    """The least chance of a zero for a reason other than its weekday: seven holidays a year."""
    returns: float = 0.1
    """The most that returns make up of all rows, and of those after one: prices stay negative."""
    intermittent: float = TUNING.intermittent
    least_log: float = TUNING.least_log
    seen_once: float = TUNING.seen_once
