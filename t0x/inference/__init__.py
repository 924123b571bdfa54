"""Asking a model for text, or for the scores of targets, with no metric."""
