"""Whitening, k-means, dictionary learners and the patch encoder."""
