"""Matrix product states: the method, and the linear algebra that it runs through NumPy and LAPACK."""
