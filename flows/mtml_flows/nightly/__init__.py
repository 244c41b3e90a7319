"""A folder of runs of one benchmark, as a page of each method's error and time over the nights."""
