"""What the API and the console share: request bodies, errors and downloads."""
