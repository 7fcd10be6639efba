"""The ways to hold a state."""
