"""What stands in for parts of torch while a module is traced."""
