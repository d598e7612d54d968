"""Lightning modules and optimisers."""
