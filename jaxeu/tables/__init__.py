"""From a file or a DataFrame to typed columns and arrays, and back. It imports no JAX."""
