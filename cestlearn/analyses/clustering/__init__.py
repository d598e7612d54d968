"""What KALE's clustering costs in time, and gives in fidelity."""
