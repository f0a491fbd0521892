"""The fused convolution and maximum that every text encoder runs."""
