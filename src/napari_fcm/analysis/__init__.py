"""Around a fit: preparation, masks, scores, volumes, doubt and clean-up."""
