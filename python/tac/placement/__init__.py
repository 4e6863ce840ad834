"""Cost-based placement of a module: the choices of each op, the transfers between them, and memory."""
