"""Matrix functions, threads and memory limits, which know nothing of tasks or classes."""
