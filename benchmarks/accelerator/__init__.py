"""The one command that tests and times the library on a GPU or a TPU."""
