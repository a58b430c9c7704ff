"""Running a job in the background, whether the worker's schedule or a person asks for it."""
