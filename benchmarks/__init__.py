"""Speed and memory measurements. docs/performance.md gives their commands and results."""
