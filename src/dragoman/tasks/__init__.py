"""What is particular to each task. Nothing below this package knows which task it serves."""
