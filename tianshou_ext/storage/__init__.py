"""Reading and writing saved files, which hold tensors and plain data."""
