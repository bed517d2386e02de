"""The fast Fourier transform of any length. Its rule is in `transform`."""
