"""The sources of samples: libsndfile, FFmpeg and arrays in memory."""
