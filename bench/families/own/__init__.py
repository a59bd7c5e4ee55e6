"""A user's own CUDA kernels as a case: `bench.Workload` and `bench.run`."""
