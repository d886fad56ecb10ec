"""Runs compiled programs: the step machine, the thread pool, and the little that they leave to Python."""
