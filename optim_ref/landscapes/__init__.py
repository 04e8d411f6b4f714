"""Loss landscapes: the loss of a model over a plane in weight space."""
