"""A request is a frozen value. A format makes it, and nothing changes it afterwards."""
