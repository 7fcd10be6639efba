"""The training loop. `qcompile.optimizers` and `qcompile.losses` have what goes into it."""
