"""Forecasts of a panel and its totals that add up."""
