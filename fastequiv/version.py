"""The release's number, where the lower layers can import it."""

__version__ = "0.1.0"
