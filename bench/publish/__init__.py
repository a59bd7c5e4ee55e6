"""Turns summaries into tables and sentences. Imports no CUDA."""
