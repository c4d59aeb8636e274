"""The checks on constructor arguments, and the values that each hyperparameter may take."""
