"""Decisions from held-out outputs: sets, intervals, thresholds and typicality."""
