"""Speed benchmarks. `python -m benchmarks.speed` runs them all."""
