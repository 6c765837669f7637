"""Read a PyMC model into a factor graph over its discrete sites."""
