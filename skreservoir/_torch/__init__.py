"""Vector fields, encoders, solving and training: all the code that needs torch."""
