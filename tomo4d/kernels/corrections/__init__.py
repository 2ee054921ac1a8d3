"""From detector counts to clean line integrals. Stacks are (row, projection, column)."""
