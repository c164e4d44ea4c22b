"""The quadratic with its spectrum resolved into directions, from a log of SGD."""
