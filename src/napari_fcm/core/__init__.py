"""Arrays in, arrays out: settings, methods, the solver and its kernels."""
