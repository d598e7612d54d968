"""The name of the standardised error, which `error_measures` defines."""

from cestlearn.evaluation.error_measures import STANDARDISED

__all__ = ["STANDARDISED"]
