"""Torch networks, and the one training loop they all use."""
