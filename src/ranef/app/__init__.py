"""The local web page. It calls the public API, and holds no statistics."""
