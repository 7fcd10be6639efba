"""What a circuit can record, and the IR that each instruction lowers to."""
