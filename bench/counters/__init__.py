"""Nsight Compute: running it, reading what it prints, and what follows from its metrics."""
