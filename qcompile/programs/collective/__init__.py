"""Programs that run on many MPI ranks, and what they would cost."""
