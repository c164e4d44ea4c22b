"""Steps a few weighted nodes in place of a large problem's coordinates.

A coordinate's path depends only on a few numbers, and smoothly until it oscillates. So the loss is
a quadrature over a *space* of those numbers, which is cut into *boxes* with a grid of nodes each.
"""
