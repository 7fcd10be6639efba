"""Run plans on an NVIDIA GPU."""
