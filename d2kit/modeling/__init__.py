"""Building models, and one interface to all of them."""
