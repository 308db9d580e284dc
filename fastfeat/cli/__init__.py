"""The fastfeat command: options, progress, plots and the report."""
