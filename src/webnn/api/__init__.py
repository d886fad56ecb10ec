"""The classes and functions that `webnn` exports."""
