"""Scores and candidates to statistics, null laws and repeats. Never sees a model."""
