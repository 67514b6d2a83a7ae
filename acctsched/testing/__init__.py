"""Test handlers and schedules on the real engine, with a manual clock and no server."""

from acctsched.testing.simulation import Simulation, simulate

__all__ = ["Simulation", "simulate"]
