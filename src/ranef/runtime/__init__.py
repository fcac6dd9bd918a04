"""What every stage needs from the machine: array types, compilation, threads, memory, progress."""
