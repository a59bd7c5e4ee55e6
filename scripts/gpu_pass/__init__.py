"""The code of scripts/gpu-pass and scripts/gpu-record.

The two commands, the steps and `interpreter` need only the standard library, so that a mistyped
option is refused before any package is installed.
"""
