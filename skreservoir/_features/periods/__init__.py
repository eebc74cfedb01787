"""Finding periods: on a calendar by the spectrum, and at any times by the periodogram."""
