"""The environments and the recordings of the learning runs."""
