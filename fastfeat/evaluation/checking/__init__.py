"""Finding what is wrong with a data set: copies, labels, outliers, leaks and cues."""
