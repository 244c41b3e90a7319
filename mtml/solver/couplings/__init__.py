"""Couplings: how a model ties the tasks' metrics together, and how it bounds its optimum."""
