"""Losses: a task's side information as linear constraints on its metric."""
