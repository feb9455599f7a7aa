"""`cache`: what the cache holds."""
