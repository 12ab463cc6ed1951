"""Local and remote files, whatever is in them: listing, reading, writing, downloading and the cache."""
