"""Reads servers' logs, and works out which tokens each reply was made of."""
