"""What a run leaves on disk, and the statistics in it. Imports no CUDA."""
