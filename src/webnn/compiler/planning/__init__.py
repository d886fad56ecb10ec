"""From an arranged graph to steps, memory and the instruction table."""
