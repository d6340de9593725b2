"""The bodies of requests and responses. FastAPI makes the OpenAPI document from them."""
