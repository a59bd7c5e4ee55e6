"""Reads what NVIDIA's and PyTorch's profilers wrote. Imports no CUDA."""
