"""Frozen nets and descriptors that turn images into features."""
