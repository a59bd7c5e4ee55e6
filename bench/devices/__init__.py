"""Things that run plans: a CUDA GPU and the CPU emulator. Knows no workload."""
