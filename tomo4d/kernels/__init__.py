"""Array in, array out, on NumPy or CuPy. No files and no scheduler."""
