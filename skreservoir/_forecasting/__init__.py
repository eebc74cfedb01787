"""What the forecasters share: their methods, backtests, calibration, paths and components."""
