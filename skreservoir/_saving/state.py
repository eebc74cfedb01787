"""What pickle stores for an estimator.

The durable attributes open in every later release. What a forecaster derives from its rows is
stored apart, under a model revision, and is read only by a release with that revision.
"""

from collections.abc import Collection
from typing import Any

from skreservoir._saving.migrations import MIGRATIONS
from skreservoir._saving.records import from_plain, to_plain

FORMAT_VERSION = 2

State = dict[str, Any]


def saved_state(attributes: State, derived: Collection[str], revision: int) -> State:
    durable = to_plain(attributes)
    apart = {name: durable.pop(name) for name in derived if name in durable}
    return {
        "format_version": FORMAT_VERSION,
        "attributes": durable,
        "derived": apart,
        "model_revision": revision,
    }


def opened_state(state: State, revision: int, subject: str) -> tuple[State, bool]:
    """The attributes, and whether derived ones were left out as those of another revision."""
    if state["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"This {subject} was saved in format {state['format_version']}, but this release "
            f"reads formats up to {FORMAT_VERSION}. Upgrade skreservoir."
        )
    for version in range(state["format_version"], FORMAT_VERSION):
        state = MIGRATIONS[version](state)
    if state["derived"] and state["model_revision"] != revision:
        return from_plain(state["attributes"]), True
    return from_plain(state["attributes"] | state["derived"]), False
