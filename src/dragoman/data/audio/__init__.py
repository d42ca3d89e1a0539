"""Reading audio and speech manifests, and preparing audio for training."""
