"""From a request to the ids that the model reads, and to the shape that its reply must have."""
