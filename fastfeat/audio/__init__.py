"""From files to spectrograms: reading, segments, transforms, folders and manifests."""
