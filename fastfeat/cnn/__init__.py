"""The NumPy convolutional network and its Numba loops."""
