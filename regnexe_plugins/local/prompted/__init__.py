"""Prompted tool calling on llama.cpp: calls are held to a grammar, and the answer is asked for apart from them."""
