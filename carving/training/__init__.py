"""Training in stages, and the run folder that records it."""
