"""An epoch as a pure function of lengths, budget, seed, epoch and world size.

Saved states are replayed through this package, so a change to any result here needs a new state version.
"""
