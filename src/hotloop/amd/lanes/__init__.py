"""What each lane of a work-group holds, as far as that can be known with no launch."""
