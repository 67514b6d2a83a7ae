"""What the workers and beats run."""
