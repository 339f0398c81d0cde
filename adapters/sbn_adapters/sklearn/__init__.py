"""A network as a scikit-learn classifier."""

from sbn_adapters.sklearn.classifier import SBNClassifier

__all__ = ["SBNClassifier"]
