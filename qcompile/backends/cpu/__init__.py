"""Run plans on the cores of one machine."""
