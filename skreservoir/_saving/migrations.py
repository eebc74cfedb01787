"""From each saved format to the next. These work on plain values, and import no model."""

from typing import Any

from skreservoir._saving.zones import zone_name


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(state["attributes"])
    derived = {"model_": attributes.pop("model_")} if "model_" in attributes else {}
    for name in ("times_", "timeline_"):
        if attributes.get(name):
            clock = attributes[name]["calendar"]["clock"]
            clock["zone"] = zone_name(clock["zone"])
    return {"attributes": attributes, "derived": derived, "model_revision": 1}


MIGRATIONS = {1: _from_format_1}
