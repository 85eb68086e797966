"""Finding the labels that a training set lacks, and asking a person about them."""
