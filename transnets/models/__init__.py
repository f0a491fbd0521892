"""The text encoder, the factorisation machine, TransNet and the biases."""
