"""Each function reads a bounded amount, for the template of its own name."""
