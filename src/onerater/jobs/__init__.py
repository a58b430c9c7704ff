"""The record of background work, which the worker writes and everybody else may read."""
