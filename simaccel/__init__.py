"""A simulator of neural-network accelerators: cycle counts backed by checked tensors."""
