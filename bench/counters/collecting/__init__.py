"""Runs our own jobs under Nsight Compute."""
