"""From a stay to a prediction: encoder, network, calibration, deferral and checkpoint."""
