"""Stages. Each plans its blocks, reads, calls kernels or a model, writes, and records completion."""
