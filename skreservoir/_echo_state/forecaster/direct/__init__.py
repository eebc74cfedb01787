"""The direct strategy: a shared readout blends each series' own smoothers, lead by lead."""
