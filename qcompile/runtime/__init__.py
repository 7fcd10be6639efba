"""Executing scheduled IR: plans, buffers, threads and the native driver."""
