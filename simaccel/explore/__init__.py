"""Many runs: comparisons, explanations, sweeps, searches and calibration."""
