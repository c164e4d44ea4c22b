"""Equivalent training time: how far an optimizer moves under a constant unit gradient."""
