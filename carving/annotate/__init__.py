"""Learning a tagger from the text around images, after MindLab's entry to ImageCLEF 2014."""
