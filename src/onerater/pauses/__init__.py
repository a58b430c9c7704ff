"""Stopping all billing until a person has looked, after a restore or a leap of the clock."""
