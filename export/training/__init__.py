"""The stages that teach a student."""
