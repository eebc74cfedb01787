"""The seasonal naive forecaster."""
