"""The direct strategy: a shared readout blends each series' own smoothers, lead by lead."""

from skreservoir._echo_state.forecaster.direct.model import DirectModel, fit_direct

__all__ = ["DirectModel", "fit_direct"]
