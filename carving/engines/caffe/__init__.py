"""Real pycaffe, in a child process: it exists only for old Pythons, and aborts its process on any error."""
