"""The quadratic with its spectrum tied to a power law, which serves any optimizer."""
