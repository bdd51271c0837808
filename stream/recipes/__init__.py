"""One file for each kind of batch, and the draws that they share."""
