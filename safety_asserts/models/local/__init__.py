"""Checkpoints that transformers runs: in this process, in one process for each GPU, or on a Ray cluster."""
