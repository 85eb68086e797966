"""Taggers: trained models that turn images into one score per attribute."""
