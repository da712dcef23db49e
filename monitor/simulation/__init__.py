"""Simulated sensors and sites: the source of the bundled models, the demo and most tests."""
