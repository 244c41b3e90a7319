"""Learners: from examples, through the solver, to metrics with their certificate."""
