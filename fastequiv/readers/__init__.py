"""Loss logs, spectra and optimizer settings, in the forms that other tools leave them."""
