"""Runs the .cu files on the CPU, for their outputs and ordering only."""
