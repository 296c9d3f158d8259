"""Work in other processes: the app's process pool, and sweeps and partitions on Dask."""
