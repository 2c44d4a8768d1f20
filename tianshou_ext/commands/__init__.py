"""The commands that do more than call the API: the demo, sweeps, and inspecting data."""
