"""One file to a part of the console."""
