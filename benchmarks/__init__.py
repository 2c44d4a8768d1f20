"""Speed benchmarks, and the learning runs behind every figure in the docs."""
