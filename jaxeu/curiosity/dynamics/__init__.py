"""``DynamicsModel``, with its hidden layer, its head and the transitions that it keeps."""
