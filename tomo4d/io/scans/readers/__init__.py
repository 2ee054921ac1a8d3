"""One module per format. Each has `read(path, settings)`, which gives [] for a file of another kind.

A new format is a new module in this folder. They are asked in the order of their `RANK`.
"""
