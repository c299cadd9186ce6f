"""The student networks in torch."""
