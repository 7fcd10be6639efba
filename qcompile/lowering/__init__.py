"""From circuits and outputs to the IR."""
