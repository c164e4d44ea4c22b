"""The same work done without fastequiv. JAX and torch load only when a peer is prepared."""
