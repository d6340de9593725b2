"""Ranks capabilities for a query. It knows nothing of installing them."""
