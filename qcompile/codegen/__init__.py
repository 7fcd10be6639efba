"""From scheduled IR to machine code."""
