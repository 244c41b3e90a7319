"""Built-in experiments: one file for each family of benchmarks."""
