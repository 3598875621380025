"""C++ kernels for the CPU, behind ``jax.ffi``. Each has a twin in pure JAX, the reference."""
