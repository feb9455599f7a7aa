"""What every subject needs: errors, files, the cache, and algorithms on graphs."""
