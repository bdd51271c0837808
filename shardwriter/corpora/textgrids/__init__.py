"""Transcripts and alignments from Praat's TextGrids."""
