"""Ways to predict one optimizer's steps from another's."""
