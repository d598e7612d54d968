"""Types and checks that every layer shares."""
