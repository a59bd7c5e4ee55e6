"""The readers of all that Nsight Compute prints or exports."""
