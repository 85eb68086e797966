"""One module per kind of figure. Each function takes plain values and returns a matplotlib figure."""
