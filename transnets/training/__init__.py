"""The three-step update and the loop around it."""
