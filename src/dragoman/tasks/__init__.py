"""From data and settings to a `Task` for the trainer."""
