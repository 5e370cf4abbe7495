"""Priors from painted examples: what each class looks like, at several scales."""
