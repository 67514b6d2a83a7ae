"""Running Redis, a worker, beat and Flower as children of one command."""
