"""Panels and searches on a real cluster of worker processes, on loopback."""

import os

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_allclose

from skreservoir import EchoStateForecaster, EchoStateRegressorCV

# A killed worker leaves sockets for the garbage collector to close.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


class DieOnce(WorkerPlugin):
    """Ends the first worker that starts a task, with the task unfinished."""

    def __init__(self, marker):
        self.marker = marker

    def transition(self, key, start, finish, **kwargs):
        if finish == "executing":
            try:
                self.marker.touch(exist_ok=False)
            except FileExistsError:
                return
            os._exit(1)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    # Even without a dashboard, the scheduler serves HTTP on its fixed port unless given another.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        assert cluster.scheduler.http_server.port != 8787
        yield client


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([range(2600), pd.date_range("2024-01-01", periods=210)])
    weeks = np.tile(rng.normal(0, 5, (2600, 7)), 30)
    y = pd.Series((100 + weeks + rng.normal(size=(2600, 210)).cumsum(axis=1)).ravel(), index)
    return y, EchoStateForecaster().fit(y.index, y).forecast_quantiles(7)


def bands_on_the_cluster(y):
    with joblib.parallel_config(backend="dask"):
        return EchoStateForecaster(n_jobs=-1).fit(y.index, y).forecast_quantiles(7)


def tasks_run(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def test_a_search_scores_the_same(client):
    X = np.random.default_rng(0).uniform(size=(300, 1))
    y, before = X[:, 0] * np.roll(X[:, 0], 1), tasks_run(client)
    with joblib.parallel_config(backend="dask"):
        spread = EchoStateRegressorCV(n_units=20, alphas=[0.01, 1], n_jobs=-1).fit(X, y)
    alone = EchoStateRegressorCV(n_units=20, alphas=[0.01, 1]).fit(X, y)
    assert tasks_run(client) > before
    assert_allclose(spread.cv_results_["mean_test_score"], alone.cv_results_["mean_test_score"])


def test_a_panel_gives_the_same_forecasts(client, panel):
    y, expected = panel
    before = tasks_run(client)
    pd.testing.assert_frame_equal(bands_on_the_cluster(y), expected, rtol=1e-9)
    assert tasks_run(client) > before + 1


def test_a_worker_can_die_midway(client, panel, tmp_path):
    y, expected = panel
    client.register_plugin(DieOnce(tmp_path / "died"))
    pd.testing.assert_frame_equal(bands_on_the_cluster(y), expected, rtol=1e-9)
    assert (tmp_path / "died").exists()
