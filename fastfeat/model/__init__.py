"""From clips to a model, and from a model to answers."""
