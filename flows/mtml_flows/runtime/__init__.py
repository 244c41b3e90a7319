"""What a command runs on: the Dask cluster, the Prefect server, and progress."""
