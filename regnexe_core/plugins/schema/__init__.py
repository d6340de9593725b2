"""Turns a tool's signature into a JSON Schema, and a model's JSON into a call."""
