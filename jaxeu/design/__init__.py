"""Where one may measure: ranges, constraints, regions and costs. It imports no JAX."""
