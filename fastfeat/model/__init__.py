"""Presets, the audio estimators, their classifiers and their evaluation."""
