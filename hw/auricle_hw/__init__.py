"""Makes the plate that holds a home-built array."""
