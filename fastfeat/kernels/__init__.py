"""Dispatch, packing and threads for the compiled kernels; their only importer."""
