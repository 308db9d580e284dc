"""Scoring a recipe or a model on clips that it has not seen."""
