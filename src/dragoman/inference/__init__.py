"""What users hold: loaded models, their searches and their streams."""
