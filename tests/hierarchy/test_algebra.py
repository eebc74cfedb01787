"""The parts of a hierarchy that need no forecaster."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skreservoir._data.history import History
from skreservoir._data.table import read_table
from skreservoir._hierarchy.reconciliation import relative_changes
from skreservoir._hierarchy.structure import Hierarchy
from skreservoir._hierarchy.totals import totals_history


def history_of(y):
    return History.of(read_table(y.index, y, None, fitting=True), y, (), False)


@pytest.mark.parametrize("weights", [(0.25, 0.25, 0.25, 0.25), (0.8, 0.01, 0.8, 0.5)])
def test_the_sweeps_give_the_dense_formula_of_the_paper(weights):
    rng, item = np.random.default_rng(0), np.arange(24)
    groups = [0 * item, item // 12, item // 4, item % 4]
    blocks = [np.eye(each.max() + 1)[each].T for each in groups]
    S = np.vstack([*blocks, np.eye(24)])
    items = rng.lognormal(3, 1, 24)
    totals = [block @ items * rng.uniform(0.9, 1.1, len(block)) for block in blocks]
    variances = [block @ items * (1 - w) / w for block, w in zip(blocks, weights, strict=True)]
    precision = np.diag(1 / np.concatenate([*variances, items]))
    base = np.concatenate([*totals, items])
    expected = np.linalg.solve(S.T @ precision @ S, S.T @ precision @ base)

    gaps = [(total - block @ items)[:, None] for total, block in zip(totals, blocks, strict=True)]
    changes = relative_changes(groups, items[:, None], gaps, np.array(weights))
    assert_allclose(items * (1 + changes[:, 0]), expected, rtol=1e-9)


def test_late_starts_early_ends_and_holes_put_no_steps_in_a_total():
    days = pd.date_range("2024-01-01", periods=200, name="date")
    shape = (1 + np.arange(200) / 200) * np.resize([1, 1, 1, 1, 1, 0.5, 0], 200)
    table = pd.DataFrame(np.outer(shape, [100, 60, 30, 20, 500]), days, list("abcde"))
    table.iloc[:120, 1] = table.iloc[50:80, 2] = table.iloc[-2:, 3] = table.iloc[100:, 4] = np.nan
    history = history_of(table.unstack().dropna())
    totals = totals_history(history, Hierarchy.of(history, [()]), None)
    assert_allclose(totals.panel.y[:, 0], 210 * shape, rtol=1e-6)


@pytest.mark.parametrize("is_nested", [False, True])
def test_the_block_for_the_backtest_still_has_totals_of_several_items(is_nested):
    item = np.arange(5000).repeat(2)
    keys = [item // 50, item if is_nested else item % 50, np.tile([0, 1], 5000)]
    y = pd.Series(1.0, pd.MultiIndex.from_arrays(keys, names=["store", "item", "step"]))
    block = Hierarchy.of(history_of(y), [("store",)]).block(64)
    assert 32 <= len(block.items) <= 128
    assert 4 <= block.n_totals <= len(block.items) / 4
