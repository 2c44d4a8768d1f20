"""Mirror-descent guided policy search. Outside the network, every tensor is float64."""
