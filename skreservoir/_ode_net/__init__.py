"""The ODE-Net classifier."""
