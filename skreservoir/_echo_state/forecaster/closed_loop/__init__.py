"""The recursive strategy: a reservoir whose readout is fed back to it."""
