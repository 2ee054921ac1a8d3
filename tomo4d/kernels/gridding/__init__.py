"""Fourier gridding: one plan, and the inner loops that run it on each device."""
