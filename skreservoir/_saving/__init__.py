"""The saved form of an estimator: plain values, a format version, and migrations."""
