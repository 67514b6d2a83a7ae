"""What protects a provider from a fleet's calls: quotas, holds and the circuit breaker."""
