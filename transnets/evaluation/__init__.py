"""Scoring, significance and the report."""
