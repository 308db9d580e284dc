"""Find audio that sounds alike."""
