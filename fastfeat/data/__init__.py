"""One table of clips: reading it from folders and manifests, and splitting it."""
