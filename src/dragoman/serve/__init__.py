"""The server and its page. Nothing here imports torch, so exported models are served without it."""
