"""The bank of exponential smoothers. Arrays in, arrays out."""
