"""The intermediate representation: graphs of values and nodes, and the sizes in them."""
