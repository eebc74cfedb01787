"""The Kalman filter and smoother, and the structural model. Arrays in, arrays out."""
