"""Training rows with their tasks, groups and weights, and the checks that they pass."""
