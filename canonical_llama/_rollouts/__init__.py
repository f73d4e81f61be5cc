"""Many sequences from one prompt, with their true probabilities."""
