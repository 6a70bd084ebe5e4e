"""A whole cluster on Compute Engine: one model of its resources, applied, compared, removed or exported."""
