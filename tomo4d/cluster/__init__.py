"""Where blocks run. Workers are given paths and indices, never arrays."""
