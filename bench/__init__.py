"""Measure what CUDA Graphs, fusion and persistent kernels buy on a GPU."""

__version__ = "0.1.0"
