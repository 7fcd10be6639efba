"""Times qcompile beside other simulators. Run `python -m benchmarks --help`."""
