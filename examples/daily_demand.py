"""Tune, backtest and draw both forecasters on daily demand."""

import argparse

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.preprocessing import StandardScaler

from skreservoir import (
    EchoStateForecaster,
    ForecastPipeline,
    LatentODEForecaster,
    SeasonalNaiveForecaster,
    datasets,
    metrics,
    plot,
)
from skreservoir.model_selection import backtest

N_FOLDS = 6


def in_pipeline(forecaster):
    return ForecastPipeline([("scale", StandardScaler()), ("forecast", forecaster)])


def main(orders_csv=None, picture="demo.png"):
    if orders_csv is None:
        demand, horizon = datasets.make_daily_demand(), 14
    else:
        demand, horizon = datasets.fetch_daily_demand_orders(orders_csv), 5
    X, y = demand.data, demand.target

    # The search sees only the days before the backtest.
    early = slice(-N_FOLDS * horizon)
    search = GridSearchCV(
        in_pipeline(EchoStateForecaster()),
        {"forecast__leak_rate": [0.1, 0.3, 1.0], "forecast__alpha": [0.1, 10.0, 1000.0]},
        cv=TimeSeriesSplit(4, test_size=horizon),
        scoring=metrics.wape_scorer,
        error_score="raise",
    ).fit(X.iloc[early], y.iloc[early])
    print(f"Best settings: {search.best_params_}")

    models = {
        "Echo state": search.best_estimator_,
        "Latent ODE": in_pipeline(LatentODEForecaster()),
    }
    scores = pd.DataFrame(columns=["MAE", "WAPE", "Quantile loss", "80% band covers"], dtype=float)
    cv, band = TimeSeriesSplit(N_FOLDS, test_size=horizon), [0.1, 0.9]
    for name, model in (models | {"Seasonal naive": SeasonalNaiveForecaster()}).items():
        folds = backtest(model, X, y, cv=cv, quantiles=band, verbose=True)
        actual = folds["actual"]
        scores.loc[name] = [
            (actual - folds["forecast"]).abs().mean(),
            metrics.wape(actual, folds["forecast"]),
            metrics.quantile_loss(actual, folds[band], band),
            metrics.coverage(actual, folds[0.1], folds[0.9]),
        ]
    print(f"\nIn {N_FOLDS} folds of {horizon} days:")
    units, share = "{:,.1f}".format, "{:.1%}".format
    print(scores.to_string(formatters=[units, share, units, share]))
    errors = scores["MAE"]

    figure, axes = plt.subplots(2, 2, figsize=(11, 6.5), width_ratios=(2, 1), layout="constrained")
    past, future = slice(-horizon), slice(-horizon, None)
    forecasts = pd.DataFrame({"Actual": y.iloc[future]})
    for ax, (name, model) in zip(axes[:, 0], models.items(), strict=True):
        model.fit(X.iloc[past], y.iloc[past])
        forecasts[name] = model.forecast(horizon, X.iloc[future])
        plot.ForecastDisplay.from_estimator(model, X.iloc[future], y.iloc[future], ax=ax)
        ax.set_title(name, loc="left", pad=20)
    print(f"\nThe last fold:\n{forecasts.round().to_string(float_format='{:,.0f}'.format)}")
    plot.SearchDisplay.from_estimator(search, ax=axes[0, 1])
    axes[0, 1].set_title("Search: minus the WAPE")
    bars = axes[1, 1].bar(errors.index.str.replace(" ", "\n"), errors, color=["C0", "C0", "0.6"])
    axes[1, 1].bar_label(bars, fmt="{:,.1f}")
    axes[1, 1].set(title="Backtest: MAE", yticks=[], ylim=(0, 1.15 * errors.max()), frame_on=False)
    figure.savefig(picture, dpi=90)
    plt.close(figure)
    print(f"\nSaved {picture}")
    return errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("orders_csv", nargs="?", help="the UCI orders; by default, made-up sales")
    parser.add_argument("--picture", default="demo.png", help="where to save the picture")
    main(**vars(parser.parse_args()))
