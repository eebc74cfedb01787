"""One latent state for all targets, whose field is learned through the smoother."""
