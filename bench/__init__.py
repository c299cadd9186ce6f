"""Data set readers, metrics, probes, timing and reports. Needs the `bench` extra."""
