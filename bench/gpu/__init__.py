"""Eyrie beside PyTorch on an NVIDIA GPU."""
