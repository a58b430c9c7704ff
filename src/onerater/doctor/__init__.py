"""Checks of an installation, each with its remedy. None of them changes the books."""
