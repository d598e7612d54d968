"""One scan, from its files to its maps: load, inspect, convert, correct, fit and predict."""
