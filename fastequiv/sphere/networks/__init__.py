"""The angular clock of a real torch network. These modules import torch only when called."""
