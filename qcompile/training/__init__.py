"""The training loop and its optimizers. Users reach them as `qx.train` and `qcompile.optimizers`."""
