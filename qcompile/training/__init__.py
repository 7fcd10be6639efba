"""The training loop behind `qx.train` and `qx.training_steps`, with its stopping rules and checkpoints."""
