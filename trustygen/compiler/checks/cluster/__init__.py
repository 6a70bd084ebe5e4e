"""Checks of the spec as a whole: names, ranges, labels and taints."""
