"""Which features move which coordinates, and which of those weights share a prior variance."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skreservoir._torch.field_spec import FieldSpec

MOST_WEIGHTS = 700
"""The work of a step grows with the square of their number."""

_FIRST_OWN_EFFECT = 0.1


class Feature(NamedTuple):
    """`place` is the coordinate that a "state" feature reads, or -1; else its place in its kind.

    The weights of one `kind` and `source` share a prior. Those of no `source` are never doubted.
    """

    kind: str
    source: float | None = None
    place: int = -1
    is_own: bool = False


def laid_out(
    spec: FieldSpec, earlier: FieldSpec, kicks: list[Feature], n_visible: int
) -> FieldSpec:
    """With the weights that its form calls for, starting from those that `earlier` had.

    An own effect starts out as a share of each weight: as a series' pace, and its gain on doses.
    """
    names = _features(earlier, kicks)
    old = zip(earlier.coordinate, earlier.feature, earlier.weights, strict=False)
    known = {(i, names[j]): weight for i, j, weight in old}
    own = {(i, f._replace(is_own=True)): _FIRST_OWN_EFFECT * w for (i, f), w in known.items()}

    groups: dict[object, int] = {}
    places, weights, scepticism = [], [], {}
    for j, feature in enumerate(_features(spec, kicks)):
        for i in range(spec.size - spec.has_own_effect):
            if _acts(feature, i, spec, n_visible):
                is_across = feature.kind == "state" and _is_across(feature, i, n_visible)
                key = feature._replace(place=i // n_visible), is_across
                group = groups.setdefault(key, len(groups))
                scepticism[group] = is_across or feature.is_own or feature.source is not None
                places.append((i, j, group))
                weights.append(known.get((i, feature), own.get((i, feature), 0.0)))
    coordinate, column, in_group = np.array(places).T
    n_own = spec.own.n_weights if spec.own else 0
    return replace(
        spec,
        coordinate=coordinate,
        feature=column,
        group=np.pad(in_group, (0, n_own), constant_values=len(groups)),
        scepticism=np.array([*scepticism.values(), *[False] * bool(n_own)], float),
        weights=np.pad(weights, (0, n_own)),
    )


def _features(spec: FieldSpec, kicks: list[Feature]) -> list[Feature]:
    """In the order in which the field computes them."""
    features = [Feature("state", None, j) for j in range(-1, spec.size)]
    features += [Feature("held", i) for i in range(spec.n_held)]
    features += [Feature("state", i, j) for j in range(spec.size) for i in range(spec.n_static)]
    features += [Feature("unit", 0, j) for j in range(spec.pairs.shape[1])]
    features += [Feature("unit", s, j) for j, s in enumerate(spec.sharpness.max(axis=1))]
    features += kicks
    return features + [each._replace(is_own=True) for each in features] * spec.has_own_effect


def _acts(feature: Feature, i: int, spec: FieldSpec, n_visible: int) -> bool:
    """Only the last block of coordinates takes all terms: the others define what it means."""
    d = spec.size - spec.has_own_effect
    is_last = i >= d - n_visible
    if feature.kind == "state":
        is_affordable = d * d <= MOST_WEIGHTS / 2 or not _is_across(feature, i, n_visible)
        is_decay = feature.place == i and spec.fixed[i, i] != 0
        return feature.place < d and not spec.own and is_affordable and (is_last or is_decay)
    # Where the targets tend to levels, a dose fills those first, as it does a depot.
    if feature.kind.startswith("dose") and spec.fixed[0, 0]:
        return is_last
    return is_last if feature.kind == "unit" else not (feature.is_own and feature.kind == "start")


def _is_across(feature: Feature, i: int, n_visible: int) -> bool:
    """Whether a feature of the state belongs to another target than the coordinate `i` does."""
    return feature.place >= 0 and feature.place % n_visible != i % n_visible
