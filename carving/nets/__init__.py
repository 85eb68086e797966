"""Work on prototxt files: net folders, their wiring, and nets made from trained weights."""
