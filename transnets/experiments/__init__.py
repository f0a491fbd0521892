"""Many runs on one corpus: comparisons and sweeps. Nothing here needs Ray."""
