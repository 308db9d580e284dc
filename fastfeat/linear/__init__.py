"""Linear learners: ridge regression and the support vector machine."""
