"""The echo state forecaster, with its direct and closed-loop strategies."""
