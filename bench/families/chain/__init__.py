"""Chains of kernels that do no work, which time launching alone."""
