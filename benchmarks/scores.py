"""The scores of each run, from which the tables are made.

Those of the peers take an hour, and do not depend on this library, so they are kept in the
repository. A peer runs again only when it is named, or has no scores.
"""

import json
from pathlib import Path

import numpy as np

CACHE = Path(__file__).parents[1] / ".benchmark_cache"
PEER_SCORES = Path(__file__).with_name("peer_scores.json")


def save(run: str, scores: dict, of_peer: bool) -> None:
    """`run` names the data and the model, as in "bakery/chronos"."""
    if of_peer:
        everything = json.loads(PEER_SCORES.read_text("utf-8")) | {run: scores}
        lines = (f"{json.dumps(key)}: {json.dumps(everything[key])}" for key in sorted(everything))
        PEER_SCORES.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
    else:
        _path(run).parent.mkdir(parents=True, exist_ok=True)
        _path(run).write_text(json.dumps(scores), "utf-8")


def saved(run: str) -> dict:
    """Empty if there has been no such run."""
    if _path(run).exists():
        return json.loads(_path(run).read_text("utf-8"))
    return json.loads(PEER_SCORES.read_text("utf-8")).get(run, {})


def score(run: str, name: str) -> float:
    return saved(run).get(name, np.nan)


def _path(run: str) -> Path:
    return CACHE / f"{run}.json"
