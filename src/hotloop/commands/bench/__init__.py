"""`bench`: timing two things against each other, and comparing what they put out."""
