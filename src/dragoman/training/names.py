"""The names of a run's logs, which the report reads without importing torch."""

METRICS = "metrics.jsonl"
INCIDENTS = "incidents.jsonl"
SAMPLES = "samples.json"
