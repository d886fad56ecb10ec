"""The CPU compiler: from a graph to a program for the runtime."""
