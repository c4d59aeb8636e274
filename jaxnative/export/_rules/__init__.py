"""What the passes need to know of each operator."""
