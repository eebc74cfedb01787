"""ForecastPipeline, and how the keys and times of its rows get past its steps."""
