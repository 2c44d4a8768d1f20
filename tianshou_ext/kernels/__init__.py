"""Whole updates and acting for small MLPs on a CPU: BLAS products with numba's loops between them.

The torch code in `algorithms/` defines each update, and the tests hold these to it. They work in place on the
memory of torch's weights and of Adam's state, and allocate nothing.
"""
