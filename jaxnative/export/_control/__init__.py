"""What a user may change of a converted model. Each change derives one program from another."""
