"""What users build (circuits, gates, symbolic arrays, observables, outputs), and its lowering to the IR."""
