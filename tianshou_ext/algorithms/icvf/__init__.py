"""ICVF: values between pairs of states, learned from observations alone."""
