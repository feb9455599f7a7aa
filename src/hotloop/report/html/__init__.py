"""Reports as one offline page, with pictures."""
