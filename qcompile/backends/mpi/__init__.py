"""Run one plan on many processes, each with its part of the state."""
