"""The interface of a scheduler, and the evaluation of a user's schedule function under jit."""
