"""What users build and `compile` takes: circuits, noise models and requests for outputs."""
