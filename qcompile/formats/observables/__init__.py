"""Observables in the forms that people and other programs write. `reader` chooses among the forms."""
