"""Mirror-descent guided policy search. States are read as float32; the local models are float64."""
