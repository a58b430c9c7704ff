"""The HTTP server: the API and the console in one application."""
