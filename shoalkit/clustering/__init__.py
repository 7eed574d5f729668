"""Estimators, their searches and their scores."""
