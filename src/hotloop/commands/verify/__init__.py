"""`verify`: whether kernels declare all that they reach."""
