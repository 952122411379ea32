"""dstack's server: finding or starting it, and its API."""
