"""Run scheduled IR on a machine: one CPU, a GPU, or many MPI ranks."""
