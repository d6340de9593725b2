"""The agent as a model of OpenAI's Chat Completions API, under `/v1`."""
