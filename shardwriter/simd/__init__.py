"""What the CPU kernels are written with."""
