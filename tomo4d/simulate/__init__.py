"""Samples with known answers. Projections come from closed forms, never from the projector."""
