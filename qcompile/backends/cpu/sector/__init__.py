"""Run a module in its particle-number sector. The native code is in `cpu.native`."""
