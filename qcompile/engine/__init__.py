"""From a lowered module and checked arguments to results and derivatives."""
