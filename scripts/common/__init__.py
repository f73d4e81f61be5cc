"""What the scripts have in common. The tests use it too."""
