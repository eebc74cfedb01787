"""The latent ODE forecaster and its fitting."""
