"""The order of steps for each command, with run folders and the cache."""
