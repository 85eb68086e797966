"""Learn every attribute of an image from one label per image."""

__version__ = "0.4.0"
