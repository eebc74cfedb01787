"""Learn two spirals from noisy stretches, then extend new stretches forwards and backwards."""

import matplotlib.pyplot as plt
import pandas as pd

from skreservoir import LatentODEForecaster, datasets


def main(picture="docs/images/spirals.png"):
    spirals = datasets.make_spirals(1050, n_observed=30)
    is_new = spirals.target.index.get_level_values("series") >= 1000
    model = LatentODEForecaster(verbose=True).fit(spirals.data[~is_new], spirals.target[~is_new])
    model.update(spirals.data[is_new], spirals.target[is_new])

    # Of the new windows on each curve, the first that has a whole future.
    n_future = spirals.future.groupby("series").size().loc[1000:]
    whole = n_future.index[n_future == 100]
    figure, axes = plt.subplots(1, 2, figsize=(8, 4), layout="constrained")
    for ax, clockwise in zip(axes, (False, True), strict=True):
        series = [whole[spirals.clockwise[whole] == clockwise][0]]
        parts = {"Backwards": spirals.past, "Fitted": spirals.clean, "Forwards": spirals.future}
        curve = pd.concat(part.loc[series] for part in parts.values())
        ax.plot(*curve.to_numpy().T, color="0.85", linewidth=5, label="True curve")
        ax.plot(*spirals.target.loc[series].to_numpy().T, "k.", label="Observed")
        for label, part in parts.items():
            ax.plot(*model.predict(part.loc[series].index).T, label=label)
        ax.set(title="Clockwise" if clockwise else "Anticlockwise", xlabel="x", ylabel="y")
        ax.set_aspect("equal", adjustable="datalim")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    figure.savefig(picture, dpi=100)
    plt.close(figure)


if __name__ == "__main__":
    main()
