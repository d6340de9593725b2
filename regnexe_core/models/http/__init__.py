"""Sends requests to a model's server and classifies its failures."""
