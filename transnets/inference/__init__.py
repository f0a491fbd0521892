"""A finished run, loaded without Ray."""
