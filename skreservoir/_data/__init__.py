"""Panels, and reading them from the tables that users have."""
