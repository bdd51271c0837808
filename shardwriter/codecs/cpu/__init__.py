"""The encoders' layers as vector kernels for the CPU. Each is built from its twin in torch, and stands in for it.

A row's sums are made in one fixed order, so results depend on neither the batch nor the number of threads.
"""
