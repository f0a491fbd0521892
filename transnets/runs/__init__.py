"""A run's folder: whose it is, what it was started with, and who is working in it."""
