"""From each saved format to the next. These work on plain values, and import no model."""

from typing import Any

import numpy as np

from skreservoir._saving.records import TAG
from skreservoir._saving.zones import zone_name

Plain = dict[str, Any]


def _from_format_1(state: Plain) -> Plain:
    attributes, derived = dict(state["attributes"]), {}
    for name in ("times_", "timeline_"):
        if attributes.get(name):
            clock = attributes[name]["calendar"]["clock"]
            clock["zone"] = zone_name(clock["zone"])
    if {"solver_", "weights_"} <= attributes.keys():
        attributes["weights_"] = _with_field_submodule(attributes["weights_"])
    if attributes.get("dynamics") == "sine":
        attributes["dynamics"] = "neural"
    if "moments_" in attributes:
        attributes |= _regressor_without_search(attributes)
    if "model_" in attributes:
        derived = {"model_": attributes.pop("model_")}
        attributes["history_"] = _history_of_format_1(attributes)
        del attributes["floor_"]
    return {"attributes": attributes, "derived": derived, "model_revision": 1}


def _regressor_without_search(attributes: Plain) -> Plain:
    """With no validated penalties, ``alpha="auto"`` goes on by the marginal likelihood."""
    added = {
        "target_names_": None,
        "penalties_": None,
        "saturation_": None,
        "first_state_": np.zeros(attributes["states_"].shape[1]),
        "ignored_features_": np.zeros(attributes["n_features_in_"], bool),
    }
    if "opening_" in attributes:
        added["n_samples_settled_"] = attributes["n_samples_seen_"]
    return added


def _history_of_format_1(attributes: Plain) -> Plain:
    """Takes out the attributes that are now parts of one record."""
    panel, timeline = attributes["history_"], attributes.pop("timeline_")
    ids = timeline.pop("ids")
    timeline |= {"keys": (), "names": timeline["names"][1:]} if ids is None else {"keys": (ids,)}
    n_keys, first_label = len(timeline["keys"]), attributes.pop("first_label_")

    # Regressors were standardised, with an infinite scale if constant, and 0 where unknown.
    mean, scale = attributes.pop("regressor_scaling_")
    X = mean + panel["X"] * np.where(np.isinf(scale), 0, scale)
    X[np.isnan(panel["y"]).all(axis=1)[:, None] & (panel["X"] == 0)] = np.nan

    time_column = attributes.pop("time_column_")
    in_columns = {} if time_column is None else {time_column: n_keys}
    labels = list(range(len(mean) + len(in_columns)))
    if "feature_names_in_" in attributes or isinstance(time_column, str):
        labels = [*in_columns, *attributes.get("feature_names_in_", ())]
    names = [label for label in labels if label not in in_columns]
    column = {TAG: "column", "role": "known", "categories": None, "dtype": "float64"}
    is_undated = first_label is not None
    return {
        TAG: "history",
        "timeline": timeline,
        "layout": {
            TAG: "layout",
            "columns": tuple(labels),
            "in_columns": in_columns,
            "in_index": () if is_undated or (in_columns and not n_keys) else (*range(n_keys + 1),),
            "time_column": time_column,
        },
        "columns": {TAG: "columns", "all": tuple(column | {"name": name} for name in names)},
        "targets": attributes.pop("targets_"),
        "panel": panel | {"X": X},
        "continuous": "dynamics" in attributes,
        "stamps": None,
        "first_label": first_label,
    }


def _with_field_submodule(weights: dict[str, Any]) -> dict[str, Any]:
    """An ODE-Net's weights under the keys of its `state_dict`."""
    renamed = {
        "field_in": "field.hidden",
        "field_in_bias": "field.hidden_bias",
        "field_time": "field.time",
        "field_out": "field.output",
        "field_out_bias": "field.output_bias",
    }
    return {renamed.get(name, name): array for name, array in weights.items()}


MIGRATIONS = {1: _from_format_1}
